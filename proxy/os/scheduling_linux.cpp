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

void become_background_thread(const char* name) {
  // A third of the weight. With much less, other busy programs would starve the thread, and stall its streams.
  static constexpr int kNicer = 5;
  std::ignore = nice(kNicer);  // on Linux, this affects only the calling thread
  // A batch thread does not take the core from the program that wakes it, so it finds more bytes at each wake-up. A
  // policy that the user has chosen stays.
  int policy = 0;
  sched_param priority{};
  if (pthread_getschedparam(pthread_self(), &policy, &priority) == 0 && policy == SCHED_OTHER)
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  pthread_setname_np(pthread_self(), name);
}

}  // namespace towline::os
