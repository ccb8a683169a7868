#pragma once

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "proxy/target/label.hpp"

namespace towline::route {

// How clients reach a port.
namespace ingress {
struct Tcp {};
struct Udp {};
// From a gateway, which has admitted them and holds their connections.
struct Tunnel {
  std::size_t agent = 0;  // its route's index among the agent routes
};
}  // namespace ingress
using Ingress = std::variant<ingress::Tcp, ingress::Udp, ingress::Tunnel>;

inline Ingress listener_for(const config::PortMap& map) {
  return map.is_udp() ? Ingress(ingress::Udp{}) : Ingress(ingress::Tcp{});
}

// What a reload and an upgrade know a port by. Its labels may have changed, or have passed to another route.
struct PortKey {
  [[nodiscard]] bool is_tunnel() const { return std::holds_alternative<ingress::Tunnel>(ingress); }
  [[nodiscard]] bool has_labels_of(const PortKey& other) const {
    return route == other.route && listen == other.listen;
  }
  [[nodiscard]] bool leads_to(const target::Label& label) const {
    return std::ranges::any_of(targets, [&](const target::Label& each) { return each.overlaps(label); });
  }
  [[nodiscard]] bool shares_target_with(const PortKey& other) const {
    return std::ranges::any_of(other.targets, [this](const target::Label& each) { return leads_to(each); });
  }
  // How good a claim this port has to the clients of `old`, a single port of an earlier table. Zero is none, and the
  // same target counts for more than the same labels.
  [[nodiscard]] int claim_to(const PortKey& old) const {
    if (!map.contains(old.map.listen, old.map.is_udp())) return 0;
    return (is_tunnel() == old.is_tunnel() && shares_target_with(old) ? 2 : 0) + (has_labels_of(old) ? 1 : 0);
  }

  std::string route;  // with `listen`, the labels of its counters
  std::string listen;
  config::PortMap map;
  Ingress ingress;
  std::vector<target::Label> targets;
};

}  // namespace towline::route
