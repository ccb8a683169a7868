#include <algorithm>
#include <thread>

#include "proxy/os/scheduling.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::os {

std::size_t usable_cores() {
  return std::max(std::thread::hardware_concurrency(), 1U);
}

bool become_batch_thread() {
  return false;
}

void end_batch_thread() {}

void become_background_thread(const char* /*name*/) {
  SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL);
}

bool can_keep_awake() {
  return true;
}

void keep_awake(bool awake) {
  SetThreadExecutionState(awake ? ES_CONTINUOUS | ES_SYSTEM_REQUIRED : ES_CONTINUOUS);
}

}  // namespace towline::os
