#pragma once

#include <string>
#include <string_view>

#include "config/raw_config.hpp"
#include "proxy/base/problem.hpp"

namespace towline::config {

// Checks the keys and the shapes of their values; validate() checks the values. `file` is for errors.
Result<RawConfig> parse_toml(std::string_view text, const std::string& file);

}  // namespace towline::config
