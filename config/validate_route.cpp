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
    const auto text = target.text(map);
    if (route.ports.size() > 1) {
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

Result<void> check_health(const RouteConfig& route, const RawRoute& raw) {
  const auto* dependent = raw.find(route.reset_when_down ? "reset_when_down" : "health_interval");
  if (dependent == nullptr || route.health || std::ranges::any_of(route.ports, [&](const PortMap& map) {
        return route.health_for(map).kind != HealthConfig::Kind::off;
      }))
    return {};
  return with_origin(dependent->origin, {"this route has no health check",
                                         fmt::format("Give it one with {}.", route.option_name("health"))});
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
  if (raw["allow"].empty()) (route.has_agent_target() ? route.allow.any : route.allow.private_peers) = true;
  return {};
}

}  // namespace

Result<RouteConfig> validate_route(const RawRoute& raw) {
  RouteConfig route;
  route.origin = raw.origin;
  if (raw.agent) route.agent.emplace();
  auto valid = apply_settings(raw, route);
  if (valid) valid = choose_ports(route);
  if (valid) valid = check_health(route, raw);
  if (valid) valid = raw.agent ? finish_agent(route, raw) : finish_listener(route, raw);
  if (!valid) return std::unexpected(valid.error());
  return route;
}

}  // namespace towline::config
