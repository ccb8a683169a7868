#pragma once

#include <string_view>

#include "proxy/base/problem.hpp"

namespace towline::config {

// Refuses TOML that would hurt the parser, which recurses once per part of a dotted key and searches
// its tables linearly. `what` starts with the line number.
Result<void> check_toml_shape(std::string_view text);

}  // namespace towline::config
