#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/duration.hpp"
#include "proxy/base/ip.hpp"

namespace towline::net {

// These block, so they belong in a Work.

using Addresses = std::expected<std::vector<IpAddress>, std::string>;

// The addresses of a name, in the order that the system prefers; never none.
Addresses resolve(const std::string& name);
// Also takes an address, and gives up after `limit`.
Addresses resolve(const std::string& name, Duration limit);

struct Interface {
  CidrRange network;  // the interface's own address, and its link's prefix
  bool running = false;
  bool loopback = false;
};

// Nothing when the system cannot say.
std::optional<std::vector<Interface>> list_interfaces();

// The same text for two processes exactly when they share their addresses and ports. Empty when that is unknown.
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
