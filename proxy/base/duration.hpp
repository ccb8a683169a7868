#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

namespace towline {

using Duration = std::chrono::milliseconds;

// "500ms", "30s", "1.5m", "1h30m", "2d" or "0"; at most a year.
Result<Duration> parse_duration(std::string_view text);
std::string duration_text(Duration duration);

}  // namespace towline
