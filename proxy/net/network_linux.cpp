#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <sstream>

#include "proxy/net/network.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/unix_socket_linux.hpp"

namespace towline::net {
namespace {

constexpr const char* kMarkerPrefix = "@towline-gateway/";

// The tables in /proc write an address as 32-bit words in this host's byte order.
IpAddress address_in_table(std::string_view text) {
  std::array<std::uint32_t, 4> words{};
  const auto count = std::min(text.find(':') / 8, words.size());
  for (std::size_t i = 0; i < count; ++i) std::from_chars(&text[8 * i], &text[8 * (i + 1)], words.at(i), 16);
  const auto bytes = std::bit_cast<std::array<std::uint8_t, 16>>(words);
  return IpAddress::from_bytes(std::span(bytes).first(count == 1 ? 4 : 16));
}

}  // namespace

// Uses getifaddrs: uv_interface_addresses omits an interface with no carrier, such as an unused docker0, whose address
// is local too.
std::optional<std::vector<Interface>> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const auto* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    const auto bits = SockAddr::prefix_of(entry->ifa_netmask);
    interfaces.push_back({.network = {.address = SockAddr::endpoint_of(entry->ifa_addr).address, .bits = bits},
                          .running = (entry->ifa_flags & IFF_RUNNING) != 0,
                          .loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return interfaces;
}

std::vector<IpAddress> listeners_on(std::uint16_t port, bool udp) {
  std::vector<IpAddress> found;
  for (const auto* family : {"", "6"}) {
    std::ifstream table(fmt::format("/proc/self/net/{}{}", udp ? "udp" : "tcp", family));
    std::string line;
    std::getline(table, line);  // the heading
    while (std::getline(table, line)) {
      std::array<std::string, 4> fields;  // a number, the local and the remote ADDRESS:PORT, and the state
      std::istringstream(line) >> fields[0] >> fields[1] >> fields[2] >> fields[3];
      if (!udp && fields[3] != "0A") break;  // the listeners come first, and the connections may be many
      if (fields[1].ends_with(fmt::format(":{:04X}", port))) found.push_back(address_in_table(fields[1]));
    }
  }
  return found;
}

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const auto network = std::filesystem::read_symlink("/proc/self/ns/net", error);
  return boot.empty() || error ? "" : boot + network.native();
}

NetworkMarker::NetworkMarker(const std::string& name) {
  os::Descriptor fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!fd || !os::at_unix_path(fd.get(), kMarkerPrefix + name, bind)) return;
  shutdown(fd.get(), SHUT_RD);  // so that nobody can queue datagrams on it
  socket_ = std::make_shared<os::Descriptor>(std::move(fd));
}

bool NetworkMarker::exists(const std::string& name) {
  const os::Descriptor fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return fd && os::at_unix_path(fd.get(), kMarkerPrefix + name, connect);
}

}  // namespace towline::net
