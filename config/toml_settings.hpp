#pragma once

#include <string>
#include <string_view>

#include "config/problem.hpp"
#include "config/settings.hpp"

namespace towline::config {

// Checks the keys and the shapes of their values; validate() checks the values. `file` is for errors.
Result<Settings> parse_toml_settings(std::string_view text, const std::string& file);

}  // namespace towline::config
