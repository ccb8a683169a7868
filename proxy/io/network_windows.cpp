#include "proxy/io/network.hpp"
#include "proxy/io/sockaddr.hpp"
#include "proxy/io/win32_windows.hpp"

namespace towline::io {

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

std::string network_identity() {
  // Cloned machines can share their id and their name, but hardly all their addresses too.
  auto identity = win32::registry_text(HKEY_LOCAL_MACHINE, R"(Software\Microsoft\Cryptography)", "MachineGuid");
  if (!identity) return {};
  for (const auto& link : list_interfaces().value_or(std::vector<Interface>())) *identity += link.network.text();
  return *identity;
}

}  // namespace towline::io
