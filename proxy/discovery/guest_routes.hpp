#pragma once

#include <optional>
#include <string_view>

#include "proxy/base/ip.hpp"

namespace towline::discovery {

// Prints a Linux host's routes and addresses: by `ip` where there is one, otherwise from /proc.
constexpr std::string_view kRoutesScript =
    "{ ip -4 route show && ip -o -4 addr show; } 2>/dev/null || cat /proc/net/route /proc/net/fib_trie";

// Finds, in kRoutesScript's output, the source address of the best default route that is not on a bridge or a tunnel.
std::optional<IpAddress> default_route_source(std::string_view report);

}  // namespace towline::discovery
