#pragma once

#include <chrono>
#include <optional>

namespace towline::event {

// Decides whether a loop polls before it sleeps. Waking a sleeping core takes longer than relaying a message, but
// polling takes the core. So, like the kernel's haltpoll, it polls only while events have lately come that soon; and
// only while no other program wants the core.
class PollPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  // `setting` is busy_poll: always, never, or nothing for the above.
  explicit PollPolicy(std::optional<bool> setting) : setting_(setting) {}

  // How long to poll in a wait that starts now. Zero for not at all.
  [[nodiscard]] Clock::duration limit(Clock::time_point now) const;
  // Records how long the loop has waited for an event, polling or asleep.
  void record_wait(Clock::duration waited);
  // Records that the loop offered its core to others between these two times.
  void record_yield(Clock::time_point from, Clock::time_point to);

 private:
  std::optional<bool> setting_;
  unsigned short_waits_ = 0;
  Clock::time_point paused_until_;
  Clock::duration pause_{0};
};

}  // namespace towline::event
