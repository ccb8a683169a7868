#pragma once

#include "config/config.hpp"

namespace towline::config {

// Names, for a message, the first thing that differs between the two and that only a restart can change.
std::optional<std::string> change_needing_restart(const Config& running, const Config& fresh);

}  // namespace towline::config
