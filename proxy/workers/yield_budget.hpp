#pragma once

#include <algorithm>
#include <chrono>

namespace towline::workers {

// Limits how long a worker waits for its core after offering it to others. A program that answers a small message
// gives the core back at once. One that computes keeps it for a time slice, and to wait for that after every step would
// leave bulk a fiftieth of its speed on a busy machine.
class YieldBudget {
 public:
  // Records a step of bulk, and returns whether the thread can afford to yield now.
  bool record_step() {
    left_ = std::min(left_ + kEachStep, kMost);
    return left_.count() > 0;
  }
  void record_yield(std::chrono::nanoseconds waited) { left_ -= waited; }

 private:
  static constexpr std::chrono::nanoseconds kEachStep = std::chrono::microseconds(150);
  static constexpr std::chrono::nanoseconds kMost = std::chrono::milliseconds(20);

  std::chrono::nanoseconds left_ = kMost;
};

}  // namespace towline::workers
