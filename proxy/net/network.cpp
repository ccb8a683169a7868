#include "proxy/net/network.hpp"

#include <algorithm>

#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/net/sockaddr.hpp"

namespace towline::net {

Addresses resolve(const std::string& name) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const int status = getaddrinfo(name.c_str(), nullptr, &hints, &first);
  if (status != 0) return std::unexpected(status == EAI_NONAME ? "the name is not known" : "the name look-up failed");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, [](addrinfo* list) { freeaddrinfo(list); });
  std::vector<IpAddress> addresses;
  for (const auto* entry = first; entry != nullptr; entry = entry->ai_next) {
    const auto address = SockAddr::endpoint_of(entry->ai_addr).address;
    // Blocklists answer 0.0.0.0, which would dial this host.
    if (!address.is_any() && std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  if (addresses.empty()) return std::unexpected("the name has no usable address");
  return addresses;
}

Addresses resolve(const std::string& name, Duration limit) {
  if (const auto address = IpAddress::parse(name)) return std::vector{*address};
  const auto made = event::Loop::create();
  if (!made) return std::unexpected(made.error().what);
  auto& loop = **made;
  Addresses result = std::unexpected("the name look-up timed out");
  event::Timer deadline(loop, [&loop] { loop.stop(); });
  deadline.start(limit);
  event::Work job(loop);
  const auto done = [&](Addresses found) {
    result = std::move(found);
    loop.stop();
  };
  if (!job.start([name] { return resolve(name); }, done)) return std::unexpected("there is no thread for the look-up");
  loop.run();
  return result;
}

}  // namespace towline::net
