#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"

namespace towline::service {

// The first line of every unit that towline writes; it touches no other.
constexpr std::string_view kUnitMark = "# Written by `towline service install`.";

// In the unit of a gateway, for `invite` to find it by.
constexpr std::string_view kGatewayMark = "# This is a gateway.";

std::string systemd_unit(const std::string& name, const std::vector<std::string>& command,
                         const config::Config& config);

}  // namespace towline::service
