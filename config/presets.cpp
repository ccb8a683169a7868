#include "config/presets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

std::vector<Preset>& all_presets() {
  static std::vector<Preset> presets{
      {.name = "nodeports", .ports = {{.listen = 30000, .target = std::nullopt, .count = 2768}}},
      {.name = "vxlan", .ports = as_ranges({4789, 8472}, Protocol::vxlan)},
      {.name = "wireguard", .ports = as_ranges({kWireGuardPort}, Protocol::udp)}};
  return presets;
}

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  std::ranges::transform(all_presets(), std::back_inserter(names), &Preset::name);
  return names;
}

void define_presets(const std::vector<Preset>& presets) {
  all_presets().insert(all_presets().begin(), presets.begin(), presets.end());
}

Result<std::vector<PortMap>> parse_preset(std::string_view text) {
  const auto found = std::ranges::find(all_presets(), lower(trim(text)), &Preset::name);
  if (found != all_presets().end()) return found->ports;
  auto names = preset_names();
  std::ranges::sort(names);
  return problem(fmt::format("{} is not a preset", quote(text)),
                 fmt::format("{}The presets are {}.", suggestion(trim(text), names), join(names)));
}

std::string_view preset_help() {
  static const auto names = preset_names();
  static const auto help =
      fmt::format("{} or {}; repeats", join(std::span(names).first(names.size() - 1)), names.back());
  return help;
}

}  // namespace towline::config
