#pragma once

#include "config/config.hpp"
#include "config/raw_config.hpp"
#include "proxy/base/problem.hpp"

namespace towline::config {

// The one validation of flags and files. It looks at the text alone, never at the host or the network.
Result<Config> validate(const RawConfig& raw);

}  // namespace towline::config
