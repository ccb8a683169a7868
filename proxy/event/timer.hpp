#pragma once

#include "proxy/event/loop.hpp"

struct uv_timer_s;

namespace towline::event {

// Fires once per start(). It holds a libuv handle only from start() to stop(), so an idle stream pays for none.
class Timer {
 public:
  // `callback` may restart or stop the timer, but not destroy it.
  Timer(Loop& loop, Task callback) : loop_(loop), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { stop(); }

  void start(Duration delay);
  void stop();
  [[nodiscard]] bool running() const;
  // The time until the timer fires. The timer must be running.
  [[nodiscard]] Duration left() const;

 private:
  Loop& loop_;
  Task callback_;
  uv_timer_s* handle_ = nullptr;
};

}  // namespace towline::event
