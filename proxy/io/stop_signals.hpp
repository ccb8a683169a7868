#pragma once

#include <memory>

#include "proxy/io/loop.hpp"

namespace towline::io {

// Calls back, on the loop, each time the process is asked to stop.
class StopSignals {
 public:
  StopSignals(Loop& loop, Task callback);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace towline::io
