#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/target/local_addresses.hpp"

namespace towline::route {

// A route for people to read: a line per port, then who can reach it, who is admitted, and for how long.
std::vector<std::string> summarise(const config::Route& route, const std::vector<config::IpAddress>& bound,
                                   const target::ThisHost& this_host);

}  // namespace towline::route
