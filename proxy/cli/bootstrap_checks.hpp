#pragma once

#include "config/config.hpp"

// The checks for running relays and clusters that `bootstrap` makes before it changes anything. All of them block.
namespace towline::cli {

// The name of a running towline that already relays the whole route; nullopt if none has any of its ports. Fails if one
// has only some of the ports, or sends them elsewhere, and suggests `service_line` as the fix.
Result<std::optional<std::string>> find_running_relay(const config::RouteConfig& route,
                                                      const std::string& service_line);

// Fails unless each target refuses connections on each of the route's ports, which shows that no cluster runs there.
Result<void> check_no_cluster_runs(const config::RouteConfig& route, const std::string& file);

}  // namespace towline::cli
