#include "proxy/target/retry_queue.hpp"

#include <algorithm>

namespace towline::target {
namespace {

constexpr int kReleasedAtOnce = 10;  // every kFirstPause, which makes 500 a second

}  // namespace

RetryQueue::Position RetryQueue::join(event::Task on_turn, Duration held_since, Duration dialled_at) {
  const auto now = loop_.now();
  if (dialled_at >= answered_at_) releasing_ = false;
  if (waiting_.empty()) {
    if (now > next_turn_ + kMaxPause) pause_ = kFirstPause;  // this is a new outage
    timer_.start(std::max(next_turn_ - now, Duration{0}));
  }
  return waiting_.emplace(held_since, Entry{.on_turn = std::move(on_turn), .dialled_at = dialled_at});
}

void RetryQueue::record_answer() {
  answered_at_ = loop_.now();
  if (std::exchange(releasing_, true)) return;
  pause_ = kFirstPause;
  next_turn_ = std::min(next_turn_, answered_at_ + kFirstPause);
  if (!waiting_.empty()) timer_.start(std::max(next_turn_ - answered_at_, Duration{0}));
}

void RetryQueue::give_turns() {
  if (waiting_.empty()) return;
  if (!releasing_) pause_ = std::min(2 * pause_, kMaxPause);
  next_turn_ = loop_.now() + pause_;
  timer_.start(pause_);
  if (!releasing_) {
    // The clients take turns at this, since a target may hang up on some clients only.
    const auto next = std::ranges::min_element(waiting_, {}, [](const auto& each) { return each.second.dialled_at; });
    waiting_.extract(next).mapped().on_turn();
    return;
  }
  for (int turns = kReleasedAtOnce; turns > 0 && !waiting_.empty(); --turns)
    waiting_.extract(waiting_.begin()).mapped().on_turn();
}

}  // namespace towline::target
