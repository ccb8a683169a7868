#pragma once

#include <vector>

#include "proxy/event/loop.hpp"
#include "proxy/event/poller.hpp"

namespace towline::event {

class PendingCallback;

// Waits on libuv's completion port, then runs the PendingCallbacks that are due in this iteration.
class UvPoller final : public Poller {
 public:
  explicit UvPoller(uv_loop_s* loop) : loop_(loop) {}

  Result<void> tune(const config::Tuning& tuning) override;
  void run_iteration() override;
  void stay_awake() override;

 private:
  friend class PendingCallback;

  uv_loop_s* loop_;
  bool in_libuv_ = false;
  std::vector<PendingCallback*> next_iteration_;
  std::vector<PendingCallback*> this_iteration_;
};

class PendingCallback {
 public:
  PendingCallback(const PendingCallback&) = delete;
  PendingCallback& operator=(const PendingCallback&) = delete;

 protected:
  explicit PendingCallback(Loop& loop) : poller_(static_cast<UvPoller&>(loop.poller())) {}
  virtual ~PendingCallback();

  // Calls on_pending() in the next iteration.
  void call_again();

 private:
  friend class UvPoller;

  // May destroy this object.
  virtual void on_pending() = 0;

  UvPoller& poller_;
  bool queued_ = false;
};

}  // namespace towline::event
