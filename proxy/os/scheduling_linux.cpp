#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "proxy/os/scheduling.hpp"

namespace towline::os {
namespace {

// The kernel's struct sched_attr, which older C libraries lack.
struct SchedulingAttributes {
  std::uint32_t size = sizeof(SchedulingAttributes);
  std::uint32_t policy = 0;
  std::uint64_t flags = 0;
  std::int32_t nice = 0;
  std::uint32_t priority = 0;
  std::uint64_t runtime = 0;
  std::uint64_t deadline = 0;
  std::uint64_t period = 0;
};
int knob(const char* name, int value) {
  return getenv(name) ? atoi(getenv(name)) : value;
}

}  // namespace

std::size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores)) : 1;
}

void become_background_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  SchedulingAttributes a;
  a.policy = (unsigned)knob("K_POLICY", 0);
  a.nice = knob("K_NICE", 5);
  a.runtime = (unsigned)knob("K_PSLICE", 0) * 1000ULL;
  syscall(SYS_sched_setattr, 0, &a, 0);
}

void prefer_prompt_wake_ups() {
  SchedulingAttributes a;
  a.runtime = (unsigned)knob("K_SLICE", 0) * 1000ULL;
  syscall(SYS_sched_setattr, 0, &a, 0);
}

}  // namespace towline::os
