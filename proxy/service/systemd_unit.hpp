#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"

namespace towline::service {

// The first line of every unit that towline writes. towline never changes a unit without it.
constexpr std::string_view kUnitMark = "# Written by `towline service install`.";

// Marks a gateway's unit, so that `invite` can find it.
constexpr std::string_view kGatewayMark = "# This is a gateway.";

std::string systemd_unit(const std::string& name, const std::vector<std::string>& command,
                         const config::Config& config);

// The arguments in a unit's ExecStart, as they are written there.
std::string command_of_unit(std::string_view unit);
// Whether two units give a process the same surroundings, so that going from one to the other needs no restart.
bool has_same_environment(std::string_view one, std::string_view other);

}  // namespace towline::service
