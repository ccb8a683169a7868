#pragma once

#include "proxy/event/loop.hpp"

namespace towline::event {

// A callback that its owner can have run after the current one. Destroying this cancels any run that is still due.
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
