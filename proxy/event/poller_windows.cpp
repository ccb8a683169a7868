#include <uv.h>

#include "proxy/event/poller.hpp"

namespace towline::event {
namespace {

// Waits on libuv's completion port.
class UvPoller final : public Poller {
 public:
  explicit UvPoller(uv_loop_s* loop) : loop_(loop) {}

  Result<void> tune(const config::Tuning& tuning) override {
    if (tuning.busy_poll == true) return problem("busy polling is not possible on Windows", "Leave that setting out.");
    if (tuning.threads > 1U)
      return problem("more than one thread is not possible on Windows", "Leave that setting out.");
    return {};
  }

  void poll(bool may_sleep) override {
    in_libuv_ = true;
    uv_run(loop_, may_sleep ? UV_RUN_ONCE : UV_RUN_NOWAIT);
    in_libuv_ = false;
  }

  // libuv runs timers and then sleeps; uv_stop skips that sleep. Outside uv_run it would skip the whole next iteration.
  void stay_awake() override {
    if (in_libuv_) uv_stop(loop_);
  }

 private:
  uv_loop_s* loop_;
  bool in_libuv_ = false;
};

}  // namespace

std::expected<std::unique_ptr<Poller>, Error> Poller::create(uv_loop_s* loop) {
  return std::make_unique<UvPoller>(loop);
}

}  // namespace towline::event
