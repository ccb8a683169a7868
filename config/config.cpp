#include "config/config.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::config {

std::string Allow::text() const {
  if (any) return "any peer";
  std::vector<std::string> parts;
  if (private_peers) parts.emplace_back("private peers (loopback, private, CGNAT and on-link addresses)");
  for (const auto& network : networks) parts.push_back(network.text());
  return join(parts);
}

std::string Target::text(const PortMap& map) const {
  return kind != Kind::host ? fmt::format("{} port {}", name(), port_for(map)) : host_and_port(host, port_for(map));
}

bool Route::leads_to_wsl() const {
  return std::ranges::count(targets, Target::Kind::wsl, &Target::kind) > 0;
}

bool Route::leads_to_agent() const {
  return std::ranges::count(targets, Target::Kind::agent, &Target::kind) > 0;
}

Health Route::health_for(const PortMap& map) const {
  static constexpr std::uint16_t kApi = 6443;
  static constexpr std::uint16_t kKonnectivity = 8132;  // it speaks only gRPC
  const auto leads_to = [&](std::uint16_t port) {
    return std::ranges::all_of(targets, [&](const Target& target) { return target.port_for(map) == port; });
  };
  if (!health) return {.kind = targets.size() > 1 && leads_to(kApi) ? Health::Kind::https : Health::Kind::off};
  return health->kind == Health::Kind::https && leads_to(kKonnectivity) ? Health{.kind = Health::Kind::tls} : *health;
}

bool Config::has_tunnel() const {
  return gateway || std::ranges::any_of(routes, [](const Route& route) { return route.agent.has_value(); });
}

bool Config::leads_to_kube() const {
  return std::ranges::any_of(routes, [](const Route& route) {
    return std::ranges::count(route.targets, Target::Kind::kube, &Target::kind) > 0;
  });
}

std::string Route::spell(std::string_view key) const {
  if (!origin.empty()) return fmt::format("`{}`", key);
  auto flag = fmt::format("--{}", key == "ports" ? "port" : key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string Route::targets_text(const PortMap& map) const {
  std::vector<std::string> parts;
  parts.reserve(targets.size());
  for (const auto& target : targets) parts.push_back(target.text(map));
  return join(parts);
}

}  // namespace towline::config
