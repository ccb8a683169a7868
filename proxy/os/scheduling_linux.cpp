#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <tuple>

#include "proxy/os/scheduling.hpp"

namespace towline::os {

std::size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores)) : 1;
}

bool become_batch_thread() {
  const sched_param priority{};
  return sched_getscheduler(0) == SCHED_OTHER && sched_setscheduler(0, SCHED_BATCH, &priority) == 0;
}

void end_batch_thread() {
  const sched_param priority{};
  sched_setscheduler(0, SCHED_OTHER, &priority);
}

void become_background_thread(const char* name) {
  // A third of the weight. With much less, other busy programs would starve the thread, and stall its streams.
  static constexpr int kNicer = 5;
  std::ignore = nice(kNicer);  // on Linux, this affects only the calling thread
  become_batch_thread();
  pthread_setname_np(pthread_self(), name);
}

bool can_keep_awake() {
  return false;
}

void keep_awake(bool /*awake*/) {}

}  // namespace towline::os
