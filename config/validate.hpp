#pragma once

#include "config/config.hpp"
#include "config/problem.hpp"
#include "config/settings.hpp"

namespace towline::config {

// The one validation of flags and files. It looks at the text alone, never at the host or the network.
Result<Config> validate(const Settings& settings);

}  // namespace towline::config
