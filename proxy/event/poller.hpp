#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <optional>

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

  // Applies the congestion and busy-poll settings. Call it before any socket is made.
  virtual Result<void> tune(const config::Tuning& tuning) = 0;
  // Instead of tune(), for a loop that takes over sockets of the other's. It never polls.
  virtual void tune_as(const Poller& /*other*/) {}
  // Sleeps until something happens, and runs its callbacks.
  virtual void run_iteration() = 0;
  // The descriptor of the set of watched sockets, where there is one.
  [[nodiscard]] virtual std::optional<std::uint32_t> descriptor() const { return std::nullopt; }
  // Calls `make_sockets`, and then `meanwhile`. Where each socket costs a system call to watch, a thread makes those
  // calls during `meanwhile`. Returns how many sockets could not be watched; they have failed.
  virtual std::size_t watch_many(const std::function<void()>& make_sockets, const std::function<void()>& meanwhile) {
    make_sockets();
    meanwhile();
    return 0;
  }
  // Keeps the current iteration from sleeping, because a callback has left work to run after it.
  virtual void stay_awake() {}
};

}  // namespace towline::event
