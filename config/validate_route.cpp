#include "config/validate_route.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/apply_settings.hpp"
#include "config/parsers.hpp"

namespace towline::config {
namespace {

// Settles the route's ports. If none was given, a port written in a target is used; otherwise the two must agree.
Result<void> choose_ports(RouteConfig& route) {
  const bool given = !route.ports.empty();
  for (const auto& target : route.targets) {
    const auto port = target.own_port();
    if (!port) continue;
    if (route.ports.empty()) route.ports.push_back({.listen = *port, .target = std::nullopt});
    const auto& map = route.ports.front();
    const auto text = target.text({.listen = *port, .target = std::nullopt});
    if (route.port_count() > 1) {
      return with_origin(target.origin,
                         {fmt::format("{} names one port, but the route listens on several", text),
                          fmt::format("Leave the port out of the target. To send a port to another, write "
                                      "LISTEN:PORT in {}.",
                                      route.option_name("ports"))});
    }
    if (!given && map.listen != *port) {
      return with_origin(target.origin,
                         {fmt::format("the targets name different ports, {} and {}", map.listen, *port),
                          fmt::format("Say which port to listen on with {}.", route.option_name("ports"))});
    }
    if (map.target && map.target != port) {
      return with_origin(target.origin, {fmt::format("{} names a port, but {} leads to port {}", text,
                                                     route.option_name("ports"), *map.target),
                                         "Give the target's port in one place."});
    }
  }
  route.default_ports = route.ports.empty();
  if (route.default_ports) route.ports = default_ports();
  return {};
}

Result<void> check_udp(const RouteConfig& route) {
  const auto udp = std::ranges::find_if(route.ports, &PortMap::is_udp);
  const auto kube = std::ranges::find_if(route.targets, &TargetConfig::is<KubeTarget>);
  if (udp != route.ports.end() && kube != route.targets.end()) {
    return with_origin(kube->origin, {fmt::format("port {} cannot lead to {}, since a port-forward carries only TCP",
                                                  udp->text(), name_of(kube->spec)),
                                      "Give the Service a NodePort, and name a node as the target."});
  }
  if (route.proxy_protocol && std::ranges::all_of(route.ports, &PortMap::is_udp)) {
    return with_origin(route.origin, {"a PROXY header is sent only for TCP, and the route has no TCP port",
                                      fmt::format("Leave {} out.", route.option_name("proxy_protocol"))});
  }
  const auto vxlan = std::ranges::find(route.ports, Protocol::vxlan, &PortMap::protocol);
  if (vxlan == route.ports.end() || route.targets.size() < 2) return {};
  return with_origin(route.targets.back().origin,
                     {fmt::format("port {} has several targets, but its packets are meant for one node", vxlan->text()),
                      "Give each node a route, and an address, of its own."});
}

Result<void> check_health(const RouteConfig& route, const RawRoute& raw) {
  if (route.health && route.health->kind != HealthConfig::Kind::off &&
      std::ranges::none_of(route.ports, &PortMap::is_single_tcp)) {
    return with_origin(raw.find("health")->origin, {"ranges and UDP ports are not checked, and the route has no other",
                                                    "Leave it out, or add a single TCP port."});
  }
  const auto* dependent = raw.find(route.reset_when_down ? "reset_when_down" : "health_interval");
  if (dependent == nullptr || route.health || std::ranges::any_of(route.ports, [&](const PortMap& map) {
        return route.health_for(map).kind != HealthConfig::Kind::off;
      }))
    return {};
  return with_origin(dependent->origin, {"this route has no health check",
                                         fmt::format("Give it one with {}.", route.option_name("health"))});
}

// Whether it is wider than any one organisation's network, as 0.0.0.0/0, its halves and 2000::/3 are.
bool spans_the_internet(const CidrRange& network) {
  if (network.address.is_v4()) return network.bits < 8;
  return network.bits < (network.address.is_private() ? 7U : 16U);
}

// VXLAN has no authentication and needs no reply, so whoever may send to its port can send into the pod network.
Result<void> check_vxlan_peers(const RouteConfig& route, const RawRoute& raw) {
  const auto vxlan = std::ranges::find(route.ports, Protocol::vxlan, &PortMap::protocol);
  const auto wide = std::ranges::find_if(route.allow.networks, spans_the_internet);
  if (vxlan == route.ports.end() || (!route.allow.any && wide == route.allow.networks.end())) return {};
  return with_origin(
      raw["allow"].front().origin,
      {fmt::format("{} would let strangers send into the pod network through port {}",
                   route.allow.any ? "any" : wide->text(), vxlan->text()),
       "List the nodes' addresses instead. To open the other ports wider, give VXLAN a route of its own."});
}

Result<void> finish_agent(RouteConfig& route, const RawRoute& raw) {
  if (route.has_agent_target()) {
    return with_origin(route.origin, {"an agent's target cannot be an agent",
                                      "Name the controller. For a host called agent, write tcp://agent."});
  }
  if (route.targets.empty())
    route.targets.push_back({.spec = HostTarget{.host = "localhost", .port = std::nullopt}, .origin = ""});
  if (raw["encrypt"].empty()) route.encrypt = Encryption::never;  // the gateway's setting then decides
  route.hold = Duration{0};                                       // the gateway holds the client
  return {};
}

Result<void> finish_listener(RouteConfig& route, const RawRoute& raw) {
  if (route.targets.empty()) {
    return with_origin(route.origin, {"the route has no target",
                                      route.origin.empty() ? "Name the controller, as in: towline forward 172.29.77.2"
                                                           : R"(Name the controller, as in: to = "172.29.77.2")"});
  }
  if (const auto* unused = raw.find(raw["encrypt"].empty() ? "resume" : "encrypt");
      unused != nullptr && !route.has_agent_target()) {
    return with_origin(unused->origin,
                       {"this is only for a route that leads to an agent", R"(Remove it, or write to = "agent".)"});
  }
  if (route.binds.empty()) route.binds = every_address();
  if (!route.sni.empty() && std::ranges::all_of(route.ports, &PortMap::is_udp)) {
    return with_origin(raw["sni"].front().origin,
                       {"only TCP is routed by name, and the route has no TCP port", "Leave it out."});
  }
  route.hold_given = !raw["hold"].empty();
  route.allow_given = !raw["allow"].empty();
  if (!route.allow_given) route.allow.private_peers = true;
  return check_vxlan_peers(route, raw);
}

}  // namespace

Result<RouteConfig> validate_route(const RawRoute& raw) {
  RouteConfig route;
  route.origin = raw.origin;
  if (raw.agent) route.agent.emplace();
  auto valid = apply_settings(raw, route);
  if (valid) valid = choose_ports(route);
  if (valid) valid = check_udp(route);
  if (valid) valid = check_health(route, raw);
  if (valid) valid = raw.agent ? finish_agent(route, raw) : finish_listener(route, raw);
  if (!valid) return std::unexpected(valid.error());
  return route;
}

}  // namespace towline::config
