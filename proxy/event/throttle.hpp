#pragma once

#include <cstdint>
#include <string>

#include "proxy/event/timer.hpp"
#include "proxy/os/log.hpp"

namespace towline::log {

// Rate-limits one kind of log message. After a small burst it holds messages back, then writes the latest with a count,
// so the log always ends with the current state.
class Throttle {
 public:
  explicit Throttle(event::Loop& loop, unsigned burst = 1) : timer_(loop, [this] { end_period(); }), burst_(burst) {}
  Throttle(const Throttle&) = delete;
  Throttle& operator=(const Throttle&) = delete;
  ~Throttle() { write_held(); }

  void write(Level level, std::string message);

 private:
  void end_period();
  void write_held();

  event::Timer timer_;
  unsigned burst_;
  unsigned written_ = 0;
  std::uint64_t held_ = 0;
  Level level_ = Level::info;
  std::string latest_;
};

}  // namespace towline::log
