#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proxy/base/ip.hpp"

// Windows' tables of sockets, adapters and routes.
namespace towline::win32 {

struct BoundSocket {
  Endpoint at;
  std::uint32_t process = 0;
};

// The listening TCP sockets, or the UDP sockets, of all processes.
std::vector<BoundSocket> bound_sockets(bool udp);

struct Adapter {
  std::string name;
  std::uint32_t index = 0;
  std::uint32_t mtu = 0;
  std::vector<CidrRange> networks;  // its own IPv4 addresses, each with its link's prefix
};

// Those that are up, without loopback.
std::vector<Adapter> list_adapters();
// The index of the adapter by which packets for `address` leave. Nothing is sent.
std::optional<std::uint32_t> adapter_towards(const IpAddress& address);

}  // namespace towline::win32
