#include "proxy/event/poller_windows.hpp"

#include <uv.h>

#include <algorithm>
#include <utility>

namespace towline::event {

std::expected<std::unique_ptr<Poller>, Error> Poller::create(uv_loop_s* loop) {
  return std::make_unique<UvPoller>(loop);
}

Result<void> UvPoller::tune(const config::Tuning& tuning) {
  if (tuning.busy_poll == true) return problem("busy polling is not possible on Windows", "Leave that setting out.");
  if (tuning.threads > 1U) return problem("more than one thread is not possible on Windows", "Leave that setting out.");
  if (tuning.congestion == "auto" || tuning.congestion == "system") return {};
  return problem("on Windows only the system chooses the congestion control", "Leave that setting out.");
}

void UvPoller::run_iteration() {
  this_iteration_.swap(next_iteration_);
  in_libuv_ = true;
  uv_run(loop_, this_iteration_.empty() ? UV_RUN_ONCE : UV_RUN_NOWAIT);
  in_libuv_ = false;
  for (auto*& slot : this_iteration_) {
    auto* pending = std::exchange(slot, nullptr);
    if (pending == nullptr) continue;
    pending->queued_ = false;
    pending->on_pending();
  }
  this_iteration_.clear();
}

void UvPoller::stay_awake() {
  // libuv runs timers and then sleeps; uv_stop skips that sleep. Outside uv_run it would skip the whole next iteration.
  if (in_libuv_) uv_stop(loop_);
}

PendingCallback::~PendingCallback() {
  if (!queued_) return;
  std::erase(poller_.next_iteration_, this);
  std::ranges::replace(poller_.this_iteration_, this, nullptr);
}

void PendingCallback::call_again() {
  if (std::exchange(queued_, true)) return;
  poller_.next_iteration_.push_back(this);
  poller_.stay_awake();
}

}  // namespace towline::event
