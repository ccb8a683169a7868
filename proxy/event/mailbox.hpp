#pragma once

#include <atomic>
#include <expected>
#include <functional>
#include <memory>
#include <vector>

#include "proxy/base/error.hpp"

struct uv_loop_s;

namespace towline::event {

using Task = std::move_only_function<void()>;

// Passes tasks to a loop from other threads, in order. It has no lock, so the loop never waits for a sender that has
// been preempted. Senders share it, because a thread that hangs can outlive the loop.
class Mailbox {
 public:
  static std::expected<std::shared_ptr<Mailbox>, Error> open(uv_loop_s* loop);
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  virtual ~Mailbox() { take_all(); }

  // Safe from any thread.
  void post(Task task);
  // For the loop's thread. No task runs afterwards.
  virtual void close() = 0;

 protected:
  void deliver();

 private:
  struct Letter {
    Task task;
    Letter* earlier = nullptr;
  };

  // Has the loop call deliver().
  virtual void wake() = 0;
  // The newest first.
  std::vector<Task> take_all();

  std::atomic<Letter*> newest_ = nullptr;
};

}  // namespace towline::event
