#include "config/validate_route.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace towline::config {
namespace {

constexpr std::size_t kMaxName = 64;

// Calls `take` with each item of a list, whose settings may hold several items between commas.
template <class Take>
Result<void> read_each(const std::vector<RawValue>& settings, Take take) {
  std::size_t count = 0;
  for (const auto& setting : settings) {
    auto items = split(setting.text, ',');
    if (items.size() > 1 && items.back().empty()) items.pop_back();
    for (const auto item : items) {
      if (++count > kMaxList) {
        return with_origin(setting.origin,
                           {"the list is too long", fmt::format("A list has at most {} items.", kMaxList)});
      }
      if (auto taken = take(item, setting); !taken) return with_origin(setting.origin, taken.error());
    }
  }
  return {};
}

Result<std::string> parse_name(std::string_view text) {
  if (!text.empty() && text.size() <= kMaxName && printable(text) == text) return std::string(text);
  return problem(fmt::format("{} cannot be a route's name", quote(text)),
                 fmt::format("Use 1 to {} bytes of text without control characters.", kMaxName));
}

Result<void> add_target(RouteConfig& route, std::string_view text, const RawValue& setting) {
  const auto spec = parse_target(text);
  if (!spec) return std::unexpected(spec.error());
  if (std::ranges::none_of(route.targets, [&](const TargetSpec& other) { return other == *spec; })) {
    route.targets.push_back({*spec, setting.origin});
  }
  return {};
}

Result<void> add_port(RouteConfig& route, const PortMap& map) {
  const auto same = std::ranges::find(route.ports, map.listen, &PortMap::listen);
  if (same == route.ports.end()) {
    route.ports.push_back(map);
  } else if (same->target_port() != map.target_port()) {
    return problem(
        fmt::format("port {} would lead to both {} and {}", map.listen, same->target_port(), map.target_port()),
        "Give each listening port once. To remap a port of a preset, list the ports instead.");
  }
  return {};
}

Result<void> add_port_text(RouteConfig& route, std::string_view text, const RawValue& /*setting*/) {
  const auto map = parse_port_map(text);
  return map ? add_port(route, *map) : std::unexpected(map.error());
}

Result<void> add_preset(RouteConfig& route, std::string_view text, const RawValue& /*setting*/) {
  const auto maps = parse_preset(text);
  if (!maps) return std::unexpected(maps.error());
  for (const auto& map : *maps) {
    if (auto added = add_port(route, map); !added) return added;
  }
  return {};
}

void merge_bind(RouteConfig& route, const Bind& bind) {
  if (std::ranges::any_of(route.binds, [&](const Bind& old) { return covers(old.address, bind.address); })) return;
  std::erase_if(route.binds, [&](const Bind& old) { return covers(bind.address, old.address); });
  route.binds.push_back(bind);
}

void bind_both(RouteConfig& route, const IpAddress& v4, const IpAddress& v6) {
  merge_bind(route, {.address = v4});
  merge_bind(route, {.address = v6, .optional = true});
}

Result<void> add_bind(RouteConfig& route, std::string_view text, const RawValue& /*setting*/) {
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const auto address = IpAddress::parse(bracketed ? text.substr(1, text.size() - 2) : text);
  if (text == "*" || address == IpAddress::any_v6()) {
    bind_both(route, IpAddress::any_v4(), IpAddress::any_v6());
  } else if (lower(text) == "localhost") {
    bind_both(route, IpAddress::loopback_v4(), IpAddress::loopback_v6());
  } else if (address) {
    merge_bind(route, {.address = *address});
  } else {
    return problem(
        fmt::format("{} is not an IP address", quote(text)),
        fmt::format("Give one of this host's addresses, without a port: ports go in {}.", route.option_name("ports")));
  }
  return {};
}

Result<void> add_allow(RouteConfig& route, std::string_view text, const RawValue& /*setting*/) {
  const auto word = lower(text);
  if (word == "any") {
    route.allow.any = true;
  } else if (word == "private") {
    route.allow.private_peers = true;
  } else if (const auto network = CidrRange::parse(text)) {
    route.allow.networks.push_back(*network);
  } else {
    return problem(fmt::format("{} is not a network", quote(text)),
                   suggestion(text, std::vector<std::string>{"private", "any"}) +
                       R"(Write an address, a network such as 192.168.1.0/24, "private" or "any".)");
  }
  return {};
}

// A target's own port decides the route's when none was given, and must agree with it otherwise.
Result<void> settle_ports(RouteConfig& route) {
  const bool given = !route.ports.empty();
  for (const auto& target : route.targets) {
    if (!target.port) continue;
    if (route.ports.empty()) route.ports.push_back({.listen = *target.port, .target = std::nullopt});
    const auto& map = route.ports.front();
    const auto text = target.text(map);
    if (route.ports.size() > 1) {
      return with_origin(target.origin,
                         {fmt::format("{} names one port, but the route listens on several", text),
                          fmt::format("Leave the port out of the target. To send a port to another, write "
                                      "LISTEN:PORT in {}.",
                                      route.option_name("ports"))});
    }
    if (!given && map.listen != *target.port) {
      return with_origin(target.origin,
                         {fmt::format("the targets name different ports, {} and {}", map.listen, *target.port),
                          fmt::format("Say which port to listen on with {}.", route.option_name("ports"))});
    }
    if (map.target && map.target != target.port) {
      return with_origin(target.origin, {fmt::format("{} names a port, but {} leads to port {}", text,
                                                     route.option_name("ports"), *map.target),
                                         "Give the target's port in one place."});
    }
  }
  route.default_ports = route.ports.empty();
  if (route.default_ports) route.ports = default_ports();
  return {};
}

Result<void> check_health(const RouteConfig& route, const RawRoute& settings) {
  const auto& needy = route.reset_when_down ? settings.reset_when_down : settings.health_interval;
  if (!needy || route.health || std::ranges::any_of(route.ports, [&](const PortMap& map) {
        return route.health_for(map).kind != HealthConfig::Kind::off;
      }))
    return {};
  return with_origin(needy->origin, {"this route has no health check",
                                     fmt::format("Give it one with {}.", route.option_name("health"))});
}

Result<void> settle_agent(RouteConfig& route, const RawRoute& settings) {
  if (route.has_agent_target()) {
    return with_origin(route.origin, {"an agent's target cannot be an agent",
                                      "Name the controller. For a host called agent, write tcp://agent."});
  }
  if (route.targets.empty()) route.targets.emplace_back().host = "localhost";
  if (!settings.encrypt) route.encrypt = Encryption::never;  // it demands nothing
  route.hold = Duration{0};                                  // the gateway holds the client
  route.agent = AgentConfig{.tokens = settings.tokens, .token_files = settings.token_files};
  return {};
}

Result<void> settle_listener(RouteConfig& route, const RawRoute& settings) {
  if (route.targets.empty()) {
    return with_origin(route.origin, {"the route has no target",
                                      route.origin.empty() ? "Name the controller, as in: towline forward 172.29.77.2"
                                                           : R"(Name the controller, as in: to = "172.29.77.2")"});
  }
  if (const auto& unused = settings.encrypt ? settings.encrypt : settings.resume; unused && !route.has_agent_target()) {
    return with_origin(unused->origin,
                       {"this is only for a route that leads to an agent", R"(Remove it, or write to = "agent".)"});
  }
  if (settings.bind.empty()) bind_both(route, IpAddress::any_v4(), IpAddress::any_v6());
  if (settings.allow.empty()) (route.has_agent_target() ? route.allow.any : route.allow.private_peers) = true;
  return {};
}

}  // namespace

Result<bool> parse_switch(std::string_view text) {
  const auto word = lower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return problem(fmt::format("{} is neither true nor false", quote(text)), "Write true or false.");
}

Result<std::vector<Bind>> parse_bind(std::string_view text) {
  RouteConfig route;
  if (const auto added = add_bind(route, text, {}); !added) return std::unexpected(added.error());
  return route.binds;
}

Result<RouteConfig> validate_route(const RawRoute& settings) {
  RouteConfig route;
  route.origin = settings.origin;
  const auto each = [&](const std::vector<RawValue>& list, auto add) {
    return read_each(list, [&](std::string_view text, const RawValue& setting) { return add(route, text, setting); });
  };
  for (const auto& step :
       {read(settings.name, route.name, parse_name), each(settings.to, add_target), each(settings.presets, add_preset),
        each(settings.ports, add_port_text), each(settings.bind, add_bind), each(settings.allow, add_allow),
        read(settings.hold, route.hold, parse_duration),
        read(settings.idle_timeout, route.idle_timeout, parse_duration),
        read(settings.reuse_port, route.reuse_port, parse_switch),
        read(settings.encrypt, route.encrypt, parse_encryption), read(settings.resume, route.resume, parse_duration),
        read(settings.health, route.health, parse_health),
        read(settings.health_interval, route.health_interval, parse_health_interval),
        read(settings.reset_when_down, route.reset_when_down, parse_switch),
        read(settings.proxy_protocol, route.proxy_protocol, parse_switch), settle_ports(route),
        check_health(route, settings),
        settings.agent ? settle_agent(route, settings) : settle_listener(route, settings)}) {
    if (!step) return std::unexpected(step.error());
  }
  return route;
}

}  // namespace towline::config
