#include <ifaddrs.h>
#include <net/if.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "proxy/net/network.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/unix_socket_linux.hpp"

namespace towline::net {
namespace {

constexpr const char* kMarkerPrefix = "@towline-gateway/";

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
