#pragma once

#include <memory>
#include <string>

#include "proxy/event/loop.hpp"

namespace towline::event {

// wsl.exe puts the console in raw mode, where Ctrl-C is a byte for the guest and no other program hears of it. While
// it runs, this keeps Ctrl-C an event for towline, which then types it for the guest. Afterwards the mode is as before.
class SharedConsole {
 public:
  // Just before `program` is started. Null unless it is wsl.exe, and there is a console.
  static std::unique_ptr<SharedConsole> open(Loop& loop, const std::string& program);
  virtual ~SharedConsole() = default;

  virtual void on_spawned() = 0;
  // False if the program does not read the console.
  virtual bool pass_interrupt() = 0;
};

}  // namespace towline::event
