#include <array>

#include "proxy/net/ip_tables_windows.hpp"
#include "proxy/net/network.hpp"
#include "proxy/net/sockaddr.hpp"
#include "proxy/os/win32_windows.hpp"

// After windows.h.
#include <winternl.h>

namespace towline::net {
namespace {

// SYSTEM_TIMEOFDAY_INFORMATION, which winternl.h leaves opaque.
struct TimeOfDay {
  std::uint64_t boot_time;
  std::array<std::uint64_t, 3> unused;
  std::uint64_t boot_time_bias;  // how far setting the clock has moved boot_time
  std::uint64_t sleep_time_bias;
};

std::optional<std::uint64_t> boot_time() {
  TimeOfDay time{};
  if (NtQuerySystemInformation(SystemTimeOfDayInformation, &time, sizeof(time), nullptr) != 0) return std::nullopt;
  return time.boot_time - time.boot_time_bias;
}

}  // namespace

std::optional<std::vector<Interface>> list_interfaces() {
  uv_interface_address_t* entries = nullptr;
  int count = 0;
  if (uv_interface_addresses(&entries, &count) != 0) return std::nullopt;
  std::vector<Interface> interfaces;
  for (const auto& entry : std::span(entries, static_cast<std::size_t>(count))) {
    const auto address = SockAddr::endpoint_of(reinterpret_cast<const sockaddr*>(&entry.address)).address;
    const auto bits = SockAddr::prefix_of(reinterpret_cast<const sockaddr*>(&entry.netmask));
    interfaces.push_back(
        {.network = {.address = address, .bits = bits}, .running = true, .loopback = entry.is_internal != 0});
  }
  uv_free_interface_addresses(entries, count);
  return interfaces;
}

std::vector<IpAddress> listeners_on(std::uint16_t port, bool udp) {
  std::vector<IpAddress> addresses;
  for (const auto& each : win32::bound_sockets(udp)) {
    if (each.at.port == port) addresses.push_back(each.at.address);
  }
  return addresses;
}

std::string network_identity() {
  const auto machine = win32::registry_text(HKEY_LOCAL_MACHINE, R"(Software\Microsoft\Cryptography)", "MachineGuid");
  // Cloned machines can share a MachineGuid, so the boot time is added. IP addresses change too often to be used.
  const auto boot = boot_time();
  return machine && boot ? *machine + std::to_string(*boot) : "";
}

NetworkMarker::NetworkMarker(const std::string& /*name*/) {}

bool NetworkMarker::exists(const std::string& /*name*/) {
  return false;
}

}  // namespace towline::net
