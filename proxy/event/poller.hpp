#pragma once

#include <expected>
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

  // Applies busy_poll. Without this call, it never polls before it sleeps.
  virtual Result<void> tune(const config::Tuning& tuning) = 0;
  // Runs the callbacks of what has happened. If nothing has, and it `may_sleep`, it first waits.
  virtual void poll(bool may_sleep) = 0;
  // Keeps the running poll() from sleeping, because a callback has left work to run after it.
  virtual void stay_awake() {}
  // The descriptor of the set of watched sockets, where there is one.
  [[nodiscard]] virtual std::optional<std::uint32_t> descriptor() const { return std::nullopt; }
  // Goes on with the set of the previous program, which saves a system call for each socket. It takes ownership of
  // `descriptor`. Call it before any socket is made.
  virtual void inherit(int /*descriptor*/) {}
};

}  // namespace towline::event
