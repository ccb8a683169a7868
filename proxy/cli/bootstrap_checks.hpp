#pragma once

#include "proxy/cli/command.hpp"

// What `bootstrap` asks of its surroundings before it changes anything. All of this blocks.
namespace towline::cli {

// The name of a running towline that relays all of the route already; nothing if none has any of its ports. One that
// has only some, or sends them elsewhere, is a problem, which `service_line` mends.
Result<std::optional<std::string>> find_running_relay(const config::RouteConfig& route,
                                                      const std::string& service_line);

// Fails unless each target refuses connections on each of the route's ports, which shows that no cluster runs there.
Result<void> check_no_cluster_runs(const config::RouteConfig& route, const std::string& file);

}  // namespace towline::cli
