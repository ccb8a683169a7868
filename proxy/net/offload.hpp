#pragma once

#include "proxy/base/error.hpp"
#include "proxy/event/loop.hpp"

namespace towline::net {

// One stay of a stream on a pump thread, as its sockets see it. Meanwhile the main loop must not touch them.
class Offload {
 public:
  // For the main loop. Waits until the stream is back, and calls none of its callbacks.
  virtual void recall() = 0;
  // For the main loop. The task is dropped if the stream leaves the pump thread first.
  virtual void post_to_pump_thread(event::Task task) = 0;

  // For the pump thread. The task runs before the stream is back.
  virtual void post_to_main_loop(event::Task task) = 0;
  // For the pump thread. Runs the task after the running callback, unless the stream leaves first.
  virtual void defer(event::Task task) = 0;
  // For the pump thread. Sends the stream back after the running callback.
  virtual void end() = 0;

 protected:
  ~Offload() = default;
};

// A socket that can move to a pump thread and back. The four steps come in this order, each on the thread that it
// names.
class Offloadable {
 public:
  [[nodiscard]] virtual bool can_offload() const { return true; }
  virtual void leave_main_loop(Offload& offload) = 0;
  // After an error the socket is unharmed, and must be sent back.
  virtual Error join_pump_thread(event::Loop& loop) = 0;
  virtual void leave_pump_thread() = 0;
  virtual void rejoin_main_loop(event::Loop& loop) = 0;

 protected:
  ~Offloadable() = default;
};

}  // namespace towline::net
