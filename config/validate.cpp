#include "config/validate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/apply_settings.hpp"
#include "config/parsers.hpp"
#include "config/validate_route.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxPairs = 20'000;
constexpr std::size_t kMaxOffered = 7'000;  // a Login has two bytes for each, and must fit in a frame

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
  const auto& gateway = *config.gateway;
  if (tunnelled == config.routes.end()) {
    return with_origin(origin, {"no route leads to the gateway's agents", R"(Add a [[route]] with to = "agent".)"});
  }
  return check_own_port(config, gateway, "the gateway listens for agents");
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
