#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/duration.hpp"

namespace towline::admin {

// The first line of every unit that towline writes; it touches no other.
constexpr std::string_view kUnitMark = "# Written by `towline service install`.";

std::string systemd_unit(const std::vector<std::string>& command, Duration drain);

}  // namespace towline::admin
