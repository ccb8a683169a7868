#pragma once

#include "config/config.hpp"

namespace towline::config {

// The part of validate() that looks at one route.
Result<RouteConfig> validate_route(const RawRoute& raw);

}  // namespace towline::config
