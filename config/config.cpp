#include "config/config.hpp"

#include <fmt/core.h>

#include "config/settings.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {

std::string AllowList::text() const {
  if (any) return "any peer";
  std::vector<std::string> parts;
  if (private_peers) parts.emplace_back("private peers (loopback, private, CGNAT and link-local addresses)");
  if (on_link) parts.emplace_back("peers in this host's subnets");
  for (const auto& network : networks) parts.push_back(network.text());
  return join(parts);
}

std::optional<std::uint16_t> TargetConfig::own_port() const {
  const auto* host = std::get_if<HostTarget>(&spec);
  return host == nullptr ? std::nullopt : host->port;
}

std::string TargetConfig::text(const PortMap& map) const {
  const auto suffix = map.moved_to(port_for(map)).suffix();
  if (const auto* host = std::get_if<HostTarget>(&spec)) return host_and_port(host->host, port_for(map)) + suffix;
  return fmt::format("{} port {}{}", name_of(spec), port_for(map), suffix);
}

std::string RouteConfig::how_to_admit(std::string_view peers) const {
  // A given list replaces the default, so the advice repeats "private" if that is in effect.
  if (origin.empty()) return fmt::format("add {}--allow {}", allow_given ? "" : "--allow private ", peers);
  return fmt::format(R"(list {}"{}" in `allow` at {})", allow_given ? "" : R"("private" and )", peers, origin);
}

std::size_t RouteConfig::port_count() const {
  std::size_t count = 0;
  for (const auto& map : ports) count += map.count;
  return count;
}

HealthConfig RouteConfig::health_for(const PortMap& map) const {
  if (!map.is_single_tcp()) return {.kind = HealthConfig::Kind::off};
  static constexpr std::uint16_t kApi = 6443;
  // Konnectivity speaks only gRPC, so it cannot answer an HTTPS check.
  static constexpr std::uint16_t kKonnectivity = 8132;
  const auto leads_to = [&](std::uint16_t port) {
    return std::ranges::all_of(targets, [&](const TargetConfig& target) { return target.port_for(map) == port; });
  };
  if (!health)
    return {.kind = targets.size() > 1 && leads_to(kApi) ? HealthConfig::Kind::https : HealthConfig::Kind::off};
  return health->kind == HealthConfig::Kind::https && leads_to(kKonnectivity)
             ? HealthConfig{.kind = HealthConfig::Kind::tls}
             : *health;
}

bool Config::has_tunnel() const {
  return gateway || std::ranges::any_of(routes, [](const RouteConfig& route) { return route.agent.has_value(); });
}

std::vector<PortMap> Config::ports_to(const WslTarget& guest) const {
  std::vector<PortMap> ports;
  for (const auto& route : routes) {
    if (std::ranges::count(route.targets, TargetSpec(guest), &TargetConfig::spec) > 0)
      ports.insert(ports.end(), route.ports.begin(), route.ports.end());
  }
  return ports;
}

bool Config::has_kube_target() const {
  return std::ranges::any_of(routes, [](const RouteConfig& route) {
    return std::ranges::any_of(route.targets, &TargetConfig::is<KubeTarget>);
  });
}

std::string RouteConfig::option_name(std::string_view key) const {
  return origin.empty() ? std::string(find_setting(key).long_flag()) : fmt::format("`{}`", key);
}

std::string RouteConfig::targets_text(const PortMap& map) const {
  std::vector<std::string> parts;
  parts.reserve(targets.size());
  for (const auto& target : targets) parts.push_back(target.text(map));
  return join(parts);
}

}  // namespace towline::config
