#pragma once

#include <string>

#include "proxy/base/problem.hpp"

namespace towline::net {

// Chooses the congestion control of this process's sockets: auto, system, or an algorithm for all. Call it before any
// socket is made. Until then the system chooses.
Result<void> set_congestion(const std::string& setting);

}  // namespace towline::net
