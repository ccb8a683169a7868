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

}  // namespace towline::service
