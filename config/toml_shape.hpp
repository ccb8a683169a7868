#pragma once

#include <string_view>

#include "proxy/base/problem.hpp"

namespace towline::config {

// Refuses TOML that would overflow the parser's stack or make it very slow: the parser recurses once per part of a
// dotted key and searches its tables linearly. The error's `what` starts with the line number.
Result<void> check_toml_shape(std::string_view text);

}  // namespace towline::config
