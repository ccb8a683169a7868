#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace towline::config {

// How the process waits for its sockets, and how they send.
struct Tuning {
  std::string congestion;              // auto, system, or the name of an algorithm
  std::optional<bool> busy_poll;       // empty for auto
  std::optional<std::size_t> threads;  // the main loop's included; empty for auto
};

}  // namespace towline::config
