#include "proxy/io/network.hpp"

#include <algorithm>
#include <memory>

#include "proxy/io/sockaddr.hpp"

namespace towline::io {

Addresses resolve(const std::string& name) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int status = getaddrinfo(name.c_str(), nullptr, &hints, &first);
  if (status != 0) return std::unexpected(status == EAI_NONAME ? "the name is not known" : "the name look-up failed");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, [](addrinfo* list) { freeaddrinfo(list); });
  std::vector<config::IpAddress> addresses;
  for (const auto* entry = first; entry != nullptr; entry = entry->ai_next) {
    const auto address = SockAddr::endpoint_of(entry->ai_addr).address;
    // Blocklists answer 0.0.0.0, which would dial this host.
    if (!address.is_any() && std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  if (addresses.empty()) return std::unexpected("the name has no usable address");
  return addresses;
}

}  // namespace towline::io
