#include "config/validate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/parsers.hpp"
#include "config/settings.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxPairs = 20'000;
constexpr std::size_t kMaxOffered = 7'000;  // a Login has two bytes for each, and must fit in a frame

std::unexpected<Problem> with_origin(const std::string& origin, const Problem& found) {
  return problem(located(origin, found.what), found.fix);
}

// Parses one setting's values into `holder`, or its default if none was given.
template <class Holder>
Result<void> apply_setting(const Setting& setting, const std::vector<RawValue>& given, Holder& holder) {
  const auto store = std::get<Field<Holder>>(setting.field).store;
  if (given.empty() && !setting.default_value.empty())
    return store({.text = std::string(setting.default_value), .origin = ""}, holder);
  const bool has_commas = setting.shape == Setting::Shape::list && !setting.is_secret;
  std::size_t count = 0;
  for (const auto& [text, origin] : given) {
    auto items = has_commas ? split(text, ',') : std::vector<std::string_view>{text};
    if (items.size() > 1 && items.back().empty()) items.pop_back();
    for (const auto item : items) {
      if (++count > kMaxList)
        return with_origin(origin, {"the list is too long", fmt::format("A list has at most {} items.", kMaxList)});
      if (const auto stored = store({.text = std::string(item), .origin = origin}, holder); !stored)
        return with_origin(origin, stored.error());
    }
  }
  return {};
}

// Stores every setting whose field is in `Holder`.
template <class Holder>
Result<void> apply_settings(const RawSection& raw, Holder& holder) {
  for (const bool first : {true, false}) {
    for (const auto& setting : settings()) {
      if (setting.stored_first != first || !std::holds_alternative<Field<Holder>>(setting.field)) continue;
      if (auto applied = apply_setting(setting, raw[setting.key], holder); !applied) return applied;
    }
  }
  return {};
}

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
  if (route.has_wsl_target() && std::ranges::any_of(route.binds, &IpAddress::is_any, &Bind::address) &&
      std::ranges::any_of(route.ports, [](const PortMap& map) { return map.contains(53, true); })) {
    return with_origin(route.origin,
                       {"port 53/udp cannot be taken on every address, since WSL's own network needs it",
                        fmt::format("Give {} this host's address on the LAN.", route.option_name("bind"))});
  }
  if (!route.sni.empty() && std::ranges::all_of(route.ports, &PortMap::is_udp)) {
    return with_origin(raw["sni"].front().origin,
                       {"only TCP is routed by name, and the route has no TCP port", "Leave it out."});
  }
  route.hold_given = !raw["hold"].empty();
  route.allow_given = !raw["allow"].empty();
  if (!route.allow_given) route.allow.private_peers = true;
  return check_vxlan_peers(route, raw);
}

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

// Detects conflicts between routes, by recording the names and listening addresses of the routes added so far.
class ConflictChecker {
 public:
  Result<void> add(const RouteConfig& route) {
    pairs_ += route.port_count() *
              std::max(route.targets.size(), route.binds.size() * std::max<std::size_t>(route.sni.size(), 1));
    if (pairs_ > kMaxPairs) {
      return with_origin(route.origin,
                         {fmt::format("the routes have over {} pairs of a port and a target or address", kMaxPairs),
                          "Share them out among several processes."});
    }
    if (route.agent && route.port_count() > kMaxOffered) {
      return with_origin(route.origin,
                         {fmt::format("the agent offers too many ports: {}", route.port_count()),
                          fmt::format("The limit is {}. Share them out among several agents.", kMaxOffered)});
    }
    if (!route.name.empty() && !names_.insert(route.name).second) {
      return with_origin(route.origin, {fmt::format("name: another route is called {}", quote(route.name)),
                                        "Give each route a name of its own, or none."});
    }
    for (const auto& map : route.ports) {
      for (const auto port : map.each()) {
        for (const auto& bind : route.binds) {
          if (auto taken = add_listener(route, map.only(port), bind.address); !taken) return taken;
        }
      }
    }
    return {};
  }

 private:
  // The routes of one listener, by each of their server names. The empty name stands for a route without any.
  using Owners = std::map<std::string, const RouteConfig*>;

  Result<void> add_listener(const RouteConfig& route, const PortMap& map, const IpAddress& address) {
    auto& listeners = ports_[{map.listen, map.is_udp()}];
    auto clash = listeners.find(listeners.contains(address) ? address : address.wildcard());
    if (address.is_any())
      clash = std::ranges::find_if(listeners, [&](const auto& other) { return covers(address, other.first); });
    if (clash != listeners.end() && clash->first != address) {
      const auto& other = *clash->second.begin()->second;
      return port_taken(route, other, map,
                        map.is_udp() || (route.sni.empty() && other.sni.empty())
                            ? ""
                            : "To share it by name, give both routes the same `bind`.");
    }
    auto& owners = listeners[address];
    if (const auto* other = owners.empty() || map.is_udp() ? &route : owners.begin()->second;
        !std::ranges::is_permutation(route.accept_proxy, other->accept_proxy)) {
      return with_origin(
          route.origin,
          {fmt::format("accept_proxy: the route at {} shares port {}, and has another list", other->origin, map.listen),
           "Give both the same, since the header comes before the name."});
    }
    for (const auto& name : map.is_udp() || route.sni.empty() ? std::vector<std::string>(1) : route.sni) {
      const auto [owner, added] = owners.emplace(name, &route);
      if (added) continue;
      if (name.empty())
        return port_taken(route, *owner->second, map, map.is_udp() ? "" : "To share it by name, give one an `sni`.");
      return with_origin(route.origin, {fmt::format("sni: the route at {} already takes {} on port {}",
                                                    owner->second->origin, quote(name), map.listen),
                                        "Give each name to one route of a port."});
    }
    return {};
  }

  static Result<void> port_taken(const RouteConfig& route, const RouteConfig& other, const PortMap& map,
                                 std::string_view advice) {
    return with_origin(route.origin,
                       {fmt::format("ports: the route at {} already listens on port {}", other.origin, map.text()),
                        fmt::format("Give this route other `ports`, or give each route its own `bind` address.{}{}",
                                    advice.empty() ? "" : "\n", advice)});
  }

  std::size_t pairs_ = 0;
  std::set<std::string> names_;
  std::map<std::pair<std::uint16_t, bool>, std::map<IpAddress, Owners>> ports_;  // by port, and whether it is UDP
};

bool overlap(const std::vector<Bind>& some, const std::vector<Bind>& others) {
  return std::ranges::find_first_of(some, others, [](const Bind& a, const Bind& b) {
           return covers(a.address, b.address) || covers(b.address, a.address);
         }) != some.end();
}

Result<void> check_own_port(const Config& config, const ListenConfig& own, std::string_view purpose) {
  for (const auto& route : config.routes) {
    const auto has_port = [&](const PortMap& map) { return map.contains(own.port, false); };
    if (std::ranges::none_of(route.ports, has_port) || !overlap(route.binds, own.binds)) continue;
    return with_origin(route.origin, {fmt::format("port {} is where {}", own.port, purpose),
                                      fmt::format("Change {} or {}.", route.option_name("ports"), own.spelling)});
  }
  return {};
}

Result<void> check_gateway(const Config& config, const std::string& origin) {
  const auto tunnelled = std::ranges::find_if(config.routes, &RouteConfig::has_agent_target);
  if (!config.gateway) {
    if (tunnelled == config.routes.end()) return {};
    return with_origin(tunnelled->origin,
                       {"only a gateway can reach an agent",
                        fmt::format("{} For a host called agent, write tcp://agent.",
                                    tunnelled->origin.empty() ? "Use `towline gateway`."
                                                              : "Add a line [gateway] at the end of the file.")});
  }
  if (tunnelled == config.routes.end()) {
    return with_origin(origin, {"no route leads to the gateway's agents", R"(Add a [[route]] with to = "agent".)"});
  }
  return check_own_port(config, *config.gateway, "the gateway listens for agents");
}

}  // namespace

Result<Config> validate(const RawConfig& raw) {
  Config config;
  if (const auto applied = apply_settings(raw.process, config); !applied) return std::unexpected(applied.error());
  config.routes.reserve(raw.routes.size());  // no reallocation: `conflicts` points into the routes
  ConflictChecker conflicts;
  for (const auto& raw_route : raw.routes) {
    auto route = validate_route(raw_route);
    if (!route) return std::unexpected(route.error());
    config.routes.push_back(std::move(*route));
    if (auto added = conflicts.add(config.routes.back()); !added) return std::unexpected(added.error());
  }
  Result<void> valid;
  if (raw.gateway) {
    auto& gateway = config.gateway.emplace();
    gateway.spelling = raw.gateway->origin.empty() ? "--listen" : "`listen`";
    valid = apply_settings(*raw.gateway, gateway);
  }
  if (valid && config.metrics) valid = check_own_port(config, *config.metrics, "the metrics are");
  if (valid) valid = check_gateway(config, raw.gateway ? raw.gateway->origin : "");
  if (!valid) return std::unexpected(valid.error());
  return config;
}

}  // namespace towline::config
