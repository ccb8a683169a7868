#include <algorithm>
#include <thread>

#include "proxy/os/scheduling.hpp"

namespace towline::os {

std::size_t usable_cores() {
  return std::max(std::thread::hardware_concurrency(), 1U);
}

// Windows itself raises the priority of a thread that wakes.
void become_background_thread(const char* /*name*/) {}
void prefer_prompt_wake_ups() {}

}  // namespace towline::os
