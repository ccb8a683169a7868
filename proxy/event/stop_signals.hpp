#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "proxy/event/loop.hpp"

namespace towline::event {

enum class Stop : std::uint8_t {
  keyboard,  // Ctrl-C, which the terminal's other programs receive too
  interrupt,
  terminate,
};

// Calls `callback` on the loop each time the process is asked to stop, `on_reload` when SIGHUP asks for a reload, and
// `on_upgrade` on SIGUSR2.
class StopSignals {
 public:
  StopSignals(Loop& loop, std::function<void(Stop)> callback, std::function<void()> on_reload,
              std::function<void()> on_upgrade);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // Calls `exec`, which replaces the program, in such a way that the next one inherits an ignored SIGHUP as this did.
  void pass_on(const std::function<void()>& exec) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace towline::event
