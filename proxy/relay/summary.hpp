#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/target/local_addresses.hpp"

namespace towline::relay {

// Describes a route for the log: a line per port, then where it is reachable, who is admitted, and its timeouts.
std::vector<std::string> summarise(const config::RouteConfig& route, const std::vector<IpAddress>& bound,
                                   const target::LocalAddresses& local_addresses);

}  // namespace towline::relay
