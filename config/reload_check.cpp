#include "config/reload_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "config/settings.hpp"

namespace towline::config {
namespace {

bool unchanged(const Setting& setting, const Config& one, const Config& other) {
  if (const auto* field = std::get_if<Field<Config>>(&setting.field)) return field->equal(one, other);
  if (const auto* field = std::get_if<Field<ListenConfig>>(&setting.field))
    return one.gateway && other.gateway ? field->equal(*one.gateway, *other.gateway) : one.gateway == other.gateway;
  // The routes in which a reload may not change the setting: all if it needs a restart, otherwise the agent routes.
  const auto fixed = std::views::filter(
      [&](const RouteConfig& route) { return route.agent || setting.reload == Setting::Reload::needs_restart; });
  return std::ranges::equal(one.routes | fixed, other.routes | fixed,
                            std::get<Field<RouteConfig>>(setting.field).equal);
}

}  // namespace

std::optional<std::string> change_needing_restart(const Config& running, const Config& fresh) {
  for (const auto& setting : settings()) {
    if (setting.reload == Setting::Reload::applies || unchanged(setting, running, fresh)) continue;
    if (setting.reload == Setting::Reload::agent_needs_restart)
      return "an [[agent]]'s token, ports, gateway or `encrypt`";
    return setting.is_in(Section::gateway) ? "[gateway]" : fmt::format("`{}`", setting.key);
  }
  return std::nullopt;
}

}  // namespace towline::config
