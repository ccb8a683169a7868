#pragma once

#include "proxy/base/error.hpp"
#include "proxy/event/loop.hpp"

namespace towline::net {

// The time for which a worker has a transfer, as that transfer's sockets see it. No call waits for the other thread.
class Stay {
 public:
  // For the main loop. Asks the worker to send the transfer back.
  virtual void recall() = 0;
  // For the main loop. The task is dropped if the transfer leaves the worker first.
  virtual void post_to_worker(event::Task task) = 0;

  // For the worker. The task runs before the transfer is back.
  virtual void post_to_main_loop(event::Task task) = 0;
  // For the worker. Runs `call` after the running callback.
  virtual void defer(event::Call& call) = 0;
  // For the worker. Sends the transfer back after the running callback.
  virtual void end() = 0;

 protected:
  ~Stay() = default;
};

// A socket that can move to a worker and back. The four steps come in this order, each on the thread that it names.
class Movable {
 public:
  // Whether this platform has such sockets. On Windows, a socket stays with its first completion port.
  static bool available();

  [[nodiscard]] virtual bool can_move() const { return true; }
  virtual void leave_main_loop(Stay& stay) = 0;
  // After an error the socket is unharmed, and must be sent back.
  virtual Error join_worker(event::Loop& loop) = 0;
  virtual void leave_worker() = 0;
  virtual void rejoin_main_loop(event::Loop& loop) = 0;

 protected:
  ~Movable() = default;
};

}  // namespace towline::net
