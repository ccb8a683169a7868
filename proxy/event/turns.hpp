#pragma once

#include <algorithm>
#include <utility>

#include "proxy/event/loop.hpp"

namespace towline::event {

// Limits how much of one kind of work each iteration of a loop does, so that other work waits for no more than that.
// Those who find the budget spent are called in later iterations, in the order in which they have asked.
class Turns {
 public:
  Turns(Loop& loop, std::size_t budget) : loop_(loop), budget_(budget) {}

  // Whether the caller may work now. If not, `waiter` is called once it may ask again.
  bool has_turn(Call& waiter) {
    if (left() > 0 && (serving_ || waiting_.empty())) return true;
    wait(waiter);
    return false;
  }
  void spend(std::size_t amount) { left() -= std::min(left(), amount); }
  // Calls `waiter` after those who wait already.
  void wait(Call& waiter) {
    waiting_.push(waiter);
    loop_.call_next_iteration(serve_);
  }

 private:
  std::size_t& left() {
    if (std::exchange(iteration_, loop_.iteration()) != loop_.iteration()) left_ = budget_;
    return left_;
  }

  void serve() {
    serving_ = true;
    while (left() > 0 && !waiting_.empty()) waiting_.run_first();
    serving_ = false;
    if (!waiting_.empty()) loop_.call_next_iteration(serve_);
  }

  Loop& loop_;
  std::size_t budget_;
  std::size_t left_ = budget_;
  std::uint64_t iteration_ = 0;  // the one that `left_` counts for
  CallQueue waiting_;
  Call serve_ = Call::to<&Turns::serve>(this);
  bool serving_ = false;
};

}  // namespace towline::event
