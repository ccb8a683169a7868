#pragma once

#include <cstdint>
#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/duration.hpp"
#include "proxy/base/ip.hpp"

namespace towline::net {

// The look-ups in this file block, so on a loop they belong in a Work.

using Addresses = std::expected<std::vector<IpAddress>, std::string>;

// The addresses of a name, in the order that the system prefers. A successful result is never empty.
Addresses resolve(const std::string& name);
// As above, but also accepts an IP address, and gives up after `limit`.
Addresses resolve(const std::string& name, Duration limit);

struct Interface {
  CidrRange network;  // the interface's own address, and its link's prefix
  bool running = false;
  bool loopback = false;
};

// Returns nullopt if the system cannot list them.
std::optional<std::vector<Interface>> list_interfaces();

// The address of each socket, of any process, that listens on `port`. Empty if the system does not tell.
std::vector<IpAddress> listeners_on(std::uint16_t port, bool udp);

// An id that is equal for two processes exactly when they share their addresses and ports. Empty if it is unknown.
std::string network_identity();

// A name that only processes in the same network namespace can see. It works in a sandbox that hides /proc, where
// network_identity() does not. Windows needs none. Neither call blocks.
class NetworkMarker {
 public:
  explicit NetworkMarker(const std::string& name);
  static bool exists(const std::string& name);

 private:
  std::shared_ptr<void> socket_;
};

}  // namespace towline::net
