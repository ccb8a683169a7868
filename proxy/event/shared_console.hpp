#pragma once

#include <memory>
#include <string>

#include "proxy/event/loop.hpp"

namespace towline::event {

// Lets towline see Ctrl-C while wsl.exe runs. wsl.exe puts the console in raw mode, where Ctrl-C is only a byte for the
// guest. This keeps it a console event, which towline then types for the guest. The destructor restores the mode.
class SharedConsole {
 public:
  // Call it just before starting `program`. Returns null unless that is wsl.exe and there is a console.
  static std::unique_ptr<SharedConsole> open(Loop& loop, const std::string& program);
  virtual ~SharedConsole() = default;

  virtual void on_spawned() = 0;
  // Types Ctrl-C into the console. False if that fails, or if the program does not read the console.
  virtual bool pass_interrupt() = 0;
};

}  // namespace towline::event
