#pragma once

#include "proxy/event/loop.hpp"

namespace towline::event {

// A callback that schedule() runs after the current callback has returned. Destroying this cancels any pending run.
class Deferred {
 public:
  Deferred(Loop& loop, Task callback) : loop_(loop), callback_(std::make_shared<Task>(std::move(callback))) {}

  void schedule() {
    loop_.defer([weak = std::weak_ptr(callback_)] {
      if (const auto callback = weak.lock()) (*callback)();
    });
  }

 private:
  Loop& loop_;
  std::shared_ptr<Task> callback_;
};

}  // namespace towline::event
