#pragma once

#include "proxy/event/timer.hpp"
#include "proxy/os/log.hpp"
#include "proxy/os/scheduling.hpp"

namespace towline::server {

// Keeps the machine from sleeping while it is busy. It asks once a second, so that a stream costs no system call.
class KeepAwake {
 public:
  KeepAwake(event::Loop& loop, std::function<bool()> is_busy)
      : is_busy_(std::move(is_busy)), timer_(loop, [this] { set_enabled(true); }) {}

  void set_enabled(bool enabled) {
    enabled ? timer_.start(std::chrono::seconds(1)) : timer_.stop();
    const bool awake = enabled && is_busy_();
    if (std::exchange(awake_, awake) == awake) return;
    os::keep_awake(awake);
    log::debug("{}", awake ? "keeping this machine awake" : "letting this machine sleep");
  }

 private:
  std::function<bool()> is_busy_;
  event::Timer timer_;
  bool awake_ = false;
};

}  // namespace towline::server
