#pragma once

#include <expected>
#include <memory>

#include "config/tuning.hpp"
#include "proxy/base/error.hpp"
#include "proxy/base/problem.hpp"

struct uv_loop_s;

namespace towline::event {

// How this platform waits for sockets and for libuv.
class Poller {
 public:
  static std::expected<std::unique_ptr<Poller>, Error> create(uv_loop_s* loop);
  virtual ~Poller() = default;

  // Before any socket is made.
  virtual Result<void> tune(const config::Tuning& tuning) = 0;
  // Sleeps until something happens, and runs its callbacks.
  virtual void run_iteration() = 0;
  // A callback has left work for after this turn, so the turn must not go to sleep.
  virtual void stay_awake() {}
};

}  // namespace towline::event
