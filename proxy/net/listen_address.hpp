#pragma once

#include "proxy/base/ip.hpp"

namespace towline::net {

// Where a TCP or UDP listener is bound. The listeners of one port sort together.
struct ListenAddress {
  static ListenAddress of(const Endpoint& at, bool udp) { return {.port = at.port, .udp = udp, .address = at.address}; }
  auto operator<=>(const ListenAddress&) const = default;
  [[nodiscard]] Endpoint endpoint() const { return {.address = address, .port = port}; }
  [[nodiscard]] ListenAddress wildcard() const { return {.port = port, .udp = udp, .address = address.wildcard()}; }
  [[nodiscard]] std::string text() const { return endpoint().text() + (udp ? "/udp" : ""); }

  std::uint16_t port = 0;
  bool udp = false;
  IpAddress address;
};

}  // namespace towline::net
