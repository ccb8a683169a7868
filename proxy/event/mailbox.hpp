#pragma once

#include <memory>

#include "proxy/event/loop.hpp"

namespace towline::event {

// Passes tasks to a loop from other threads, in order. Unlike with an AsyncQueue, the loop never waits for a sender
// that was preempted while waking it, so senders may have a low priority. They must not outlive the mailbox.
class Mailbox {
 public:
  // Whether this platform has mailboxes, and can move a socket from one loop to another.
  static bool available();
  // Null when there is no descriptor for one.
  static std::unique_ptr<Mailbox> open(Loop& loop);

  virtual ~Mailbox() = default;
  // Safe from any thread.
  virtual void post(Task task) = 0;
  // Runs the waiting tasks now. Only for the loop's own thread, and not from one of those tasks.
  virtual void deliver() = 0;
};

}  // namespace towline::event
