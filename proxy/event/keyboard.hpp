#pragma once

#include <functional>
#include <memory>

#include "proxy/event/loop.hpp"

namespace towline::event {

// Reads the terminal's keys as they are pressed, Ctrl-C included, without echo. The destructor restores the terminal's
// mode. Does nothing unless os::has_keyboard().
class Keyboard {
 public:
  Keyboard(Loop& loop, std::function<void(char)> on_key);
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace towline::event
