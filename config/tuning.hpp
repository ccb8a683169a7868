#pragma once

#include <string>

namespace towline::config {

// How the process waits for its sockets, and how they send.
struct Tuning {
  std::string congestion;  // auto, system, or the name of an algorithm
  bool busy_poll = false;
};

}  // namespace towline::config
