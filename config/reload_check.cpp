#include "config/reload_check.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/settings.hpp"

namespace towline::config {
namespace {

// The routes in which a reload may not change `setting`: all if it needs a restart, otherwise the agent routes.
std::vector<const RouteConfig*> fixed_routes(const Config& config, const Setting& setting) {
  std::vector<const RouteConfig*> routes;
  for (const auto& route : config.routes) {
    if (route.agent || setting.reload == Setting::Reload::needs_restart) routes.push_back(&route);
  }
  return routes;
}

bool unchanged(const Field<Config>& field, const Setting& /*setting*/, const Config& one, const Config& other) {
  return field.equal(one, other);
}

bool unchanged(const Field<ListenConfig>& field, const Setting& /*setting*/, const Config& one, const Config& other) {
  return one.gateway && other.gateway ? field.equal(*one.gateway, *other.gateway) : one.gateway == other.gateway;
}

bool unchanged(const Field<RouteConfig>& field, const Setting& setting, const Config& one, const Config& other) {
  return std::ranges::equal(fixed_routes(one, setting), fixed_routes(other, setting),
                            [&](const RouteConfig* a, const RouteConfig* b) { return field.equal(*a, *b); });
}

}  // namespace

std::optional<std::string> change_needing_restart(const Config& running, const Config& fresh) {
  for (const auto& setting : settings()) {
    if (setting.reload == Setting::Reload::applies ||
        std::visit([&](const auto& field) { return unchanged(field, setting, running, fresh); }, setting.field))
      continue;
    if (setting.reload == Setting::Reload::agent_needs_restart)
      return "an [[agent]]'s token, ports, gateway or `encrypt`";
    return setting.is_in(Section::gateway) ? "[gateway]" : fmt::format("`{}`", setting.key);
  }
  return std::nullopt;
}

}  // namespace towline::config
