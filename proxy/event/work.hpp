#pragma once

#include <memory>
#include <thread>

#include "proxy/event/loop.hpp"

namespace towline::event {

// Runs a blocking function off the loop. Each Work has its own thread: in libuv's thread pool, two hung DNS queries
// would stall all others, and the exit too.
class Work {
 public:
  explicit Work(Loop& loop) : loop_(loop) {}
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work();

  // Runs `work`, which must own all that it touches, and then `done(result)` on the loop, unless this Work is gone
  // by then. False when the system has no thread to give.
  template <class Function, class Done>
  bool start(Function work, Done done) {
    return launch([work = std::move(work), done = std::move(done)]() mutable -> Task {
      return [result = work(), finish = std::move(done)]() mutable { finish(std::move(result)); };
    });
  }

  [[nodiscard]] bool running() const { return running_ != nullptr; }

  // Whether any Work has detached an unfinished thread. That thread may still be using OpenSSL, so the process must
  // then skip its exit handlers.
  static bool any_abandoned();

 private:
  void abandon();
  bool launch(std::move_only_function<Task()> work);

  Loop& loop_;
  std::shared_ptr<Work*> running_;
  std::thread thread_;
};

}  // namespace towline::event
