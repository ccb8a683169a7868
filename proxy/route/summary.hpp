#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/target/local_addresses.hpp"

namespace towline::route {

// A route for people to read: a line per port, then who can reach it, who is admitted, and for how long.
std::vector<std::string> summarise(const config::RouteConfig& route, const std::vector<IpAddress>& bound,
                                   const target::LocalAddresses& local_addresses);

}  // namespace towline::route
