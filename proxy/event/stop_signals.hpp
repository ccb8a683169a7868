#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "proxy/event/loop.hpp"

namespace towline::event {

enum class Stop : std::uint8_t {
  keyboard,  // the terminal's other programs have it too
  interrupt,
  terminate,
};

// Calls back, on the loop, each time the process is asked to stop, or by SIGHUP to reload.
class StopSignals {
 public:
  StopSignals(Loop& loop, std::function<void(Stop)> callback, std::function<void()> on_reload);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace towline::event
