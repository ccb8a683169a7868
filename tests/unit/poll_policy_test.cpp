#include "proxy/event/poll_policy.hpp"

#include <doctest/doctest.h>

namespace {

using namespace std::chrono_literals;
using towline::event::PollPolicy;

constexpr PollPolicy::Clock::time_point kPolicyStart{1h};

PollPolicy after_a_conversation(std::optional<bool> setting) {
  PollPolicy policy(setting);
  for (int count = 0; count < 100; ++count) policy.record_wait(40us);
  return policy;
}

bool polls(const PollPolicy& policy, PollPolicy::Clock::time_point now = kPolicyStart) {
  return policy.limit(now) > 0us;
}

}  // namespace

TEST_CASE("polling starts in a conversation, outlasts one pause, and stops at the second") {
  CHECK_FALSE(polls(PollPolicy(std::nullopt)));
  auto policy = after_a_conversation(std::nullopt);
  CHECK(polls(policy));
  policy.record_wait(1ms);
  CHECK(polls(policy));
  policy.record_wait(1ms);
  CHECK_FALSE(polls(policy));
}

TEST_CASE("requests at a pace never start the polling, although each is answered at once") {
  PollPolicy policy(std::nullopt);
  for (int wait = 0; wait < 1000; ++wait) {
    policy.record_wait(wait % 8 == 0 ? 900us : 20us);
    REQUIRE_FALSE(polls(policy));
  }
}

TEST_CASE("polling pauses when another program keeps the core, and ever longer while that goes on") {
  auto policy = after_a_conversation(std::nullopt);
  auto now = kPolicyStart;
  const auto pause_after_yield = [&](PollPolicy::Clock::duration away) {
    policy.record_yield(now, now + away);
    const auto back = now += away;
    while (!polls(policy, now)) now += 1ms;
    return now - back;
  };
  CHECK(pause_after_yield(30us) == 0ms);
  for (const auto expected : {5ms, 20ms, 80ms, 320ms, 1280ms, 2000ms, 2000ms})
    CHECK(pause_after_yield(3ms) == expected);
  now += 1s;
  CHECK(pause_after_yield(3ms) == 5ms);
}

TEST_CASE("busy_poll overrides what the waits have shown") {
  CHECK_FALSE(polls(after_a_conversation(false)));
  PollPolicy always(true);
  always.record_wait(1s);
  always.record_yield(kPolicyStart - 1s, kPolicyStart);
  CHECK(always.limit(kPolicyStart) == 50us);
}
