#include "proxy/event/poll_policy.hpp"

#include <algorithm>

namespace towline::event {
namespace {

using namespace std::chrono_literals;

constexpr auto kBusyPoll = 50us;
// Longer than a program on the same network takes to answer, even if its core was asleep.
constexpr auto kAdaptivePoll = 150us;
// A long wait halves the count. So requests that come at a pace never start the polling, unless each has eight steps.
constexpr unsigned kShortWaitsToPoll = 16;
// A program that answers a message gives the core back sooner than this. One that computes keeps it for a time slice.
constexpr auto kCoreTaken = 500us;
constexpr PollPolicy::Clock::duration kShortestPause = 5ms;
constexpr PollPolicy::Clock::duration kLongestPause = 2s;

}  // namespace

PollPolicy::Clock::duration PollPolicy::limit(Clock::time_point now) const {
  if (setting_) return *setting_ ? kBusyPoll : 0us;
  return short_waits_ >= kShortWaitsToPoll && now >= paused_until_ ? kAdaptivePoll : 0us;
}

void PollPolicy::record_wait(Clock::duration waited) {
  short_waits_ = waited < kAdaptivePoll ? std::min(short_waits_ + 1, 2 * kShortWaitsToPoll) : short_waits_ / 2;
}

void PollPolicy::record_yield(Clock::time_point from, Clock::time_point to) {
  if (to - from < kCoreTaken) return;
  const bool again = from - paused_until_ < 10 * kShortestPause;
  pause_ = again ? std::min(4 * pause_, kLongestPause) : kShortestPause;
  paused_until_ = to + pause_;
}

}  // namespace towline::event
