#pragma once

#include "config/config.hpp"
#include "config/raw_config.hpp"
#include "proxy/base/problem.hpp"

namespace towline::config {

// Turns flags or a file into a Config. It checks only the text, and never looks at the host or the network.
Result<Config> validate(const RawConfig& raw);

}  // namespace towline::config
