#pragma once

#include "config/config.hpp"

namespace towline::config {

// Names the first difference between the two configurations that needs a restart, for a message. Nothing if a reload
// can apply them all.
std::optional<std::string> change_needing_restart(const Config& running, const Config& fresh);

}  // namespace towline::config
