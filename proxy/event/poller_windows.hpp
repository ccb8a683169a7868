#pragma once

#include <vector>

#include "proxy/event/loop.hpp"
#include "proxy/event/poller.hpp"

namespace towline::io {

class Yielder;

// libuv's completion port, and the objects that have asked for another turn.
class UvPoller final : public Poller {
 public:
  explicit UvPoller(uv_loop_s* loop) : loop_(loop) {}

  Result<void> tune(const config::Tuning& tuning) override;
  void turn() override;
  void stay_awake() override;

 private:
  friend class Yielder;

  uv_loop_s* loop_;
  bool in_libuv_ = false;
  std::vector<Yielder*> next_turn_;
  std::vector<Yielder*> this_turn_;
};

class Yielder {
 public:
  Yielder(const Yielder&) = delete;
  Yielder& operator=(const Yielder&) = delete;

 protected:
  explicit Yielder(Loop& loop) : poller_(static_cast<UvPoller&>(loop.poller())) {}
  virtual ~Yielder();

  // Asks for on_turn() in the next turn.
  void call_again();

 private:
  friend class UvPoller;

  // May destroy this object.
  virtual void on_turn() = 0;

  UvPoller& poller_;
  bool queued_ = false;
};

}  // namespace towline::io
