#pragma once

#include "config/ports.hpp"

namespace towline::config {

constexpr std::uint16_t kWireGuardPort = 51820;

// A name for some ports.
struct Preset {
  std::string name;
  std::vector<PortMap> ports;
};

// Hands down the distributions' presets, which a higher layer knows. main() calls it, before any setting is read.
void define_presets(const std::vector<Preset>& presets);

std::vector<std::string> preset_names();
Result<std::vector<PortMap>> parse_preset(std::string_view text);
// The help of --preset, which names them all.
std::string_view preset_help();

}  // namespace towline::config
