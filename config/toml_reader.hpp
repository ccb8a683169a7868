#pragma once

#include <string>
#include <string_view>

#include "config/raw_config.hpp"
#include "proxy/base/problem.hpp"

namespace towline::config {

// Reads TOML into a RawConfig, checking keys and value shapes; validate() checks the values. Errors name `file`.
Result<RawConfig> parse_toml(std::string_view text, const std::string& file);

}  // namespace towline::config
