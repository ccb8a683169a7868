#pragma once

#include <map>

#include "proxy/event/timer.hpp"

namespace towline::target {

// Paces the repeated dials of the clients that are held for one port. While the targets are down, one client at a time
// dials for all. Once a target answers, the rest follow, oldest first, at a rate that a starting server can take.
class RetryQueue {
 public:
  struct Entry {
    event::Task on_turn;  // the waiter has left the queue, and may dial
    Duration dialled_at{0};
  };
  using Position = std::multimap<Duration, Entry>::iterator;

  static constexpr Duration kFirstPause{20};
  static constexpr Duration kMaxPause{500};

  explicit RetryQueue(event::Loop& loop) : loop_(loop), timer_(loop, [this] { give_turns(); }) {}

  // `held_since` orders the queue. `dialled_at` is when the waiter's last round of dials began.
  Position join(event::Task on_turn, Duration held_since, Duration dialled_at);
  void leave(Position position) { waiting_.erase(position); }
  void record_answer();
  // Whether a target has answered since the last dial that failed.
  [[nodiscard]] bool releasing() const { return releasing_; }

 private:
  void give_turns();

  event::Loop& loop_;
  event::Timer timer_;
  std::multimap<Duration, Entry> waiting_;
  Duration pause_ = kFirstPause;
  Duration answered_at_{0};
  Duration next_turn_{0};
  bool releasing_ = false;
};

}  // namespace towline::target
