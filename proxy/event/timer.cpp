#include "proxy/event/timer.hpp"

#include <algorithm>

#include "proxy/event/handle.hpp"

namespace towline::event {

void Timer::start(Duration delay) {
  assert(loop_.is_this_thread());
  if (handle_ == nullptr) {
    handle_ = new uv_timer_t;
    uv_timer_init(loop_.uv(), handle_);
    handle_->data = this;
  }
  // Before libuv 1.45, a timer that restarts itself with no delay starves the loop.
  const auto milliseconds = static_cast<std::uint64_t>(std::max(delay, Duration{1}).count());
  uv_timer_start(handle_, [](uv_timer_t* fired) { static_cast<Timer*>(fired->data)->callback_(); }, milliseconds, 0);
}

void Timer::stop() {
  assert(handle_ == nullptr || loop_.is_this_thread());
  if (handle_ != nullptr) close_and_delete(std::exchange(handle_, nullptr));
}

bool Timer::running() const {
  return handle_ != nullptr && uv_is_active(as_handle(handle_)) != 0;
}

Duration Timer::left() const {
  return Duration(uv_timer_get_due_in(handle_));
}

}  // namespace towline::event
