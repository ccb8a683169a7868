#pragma once

#include <chrono>

namespace towline::net {

// A silent peer is found dead after 30 + 6 * 5 seconds.
constexpr std::chrono::seconds kKeepaliveIdle{30};
constexpr std::chrono::seconds kKeepaliveInterval{5};
constexpr int kKeepaliveProbes = 6;

}  // namespace towline::net
