#pragma once

#include "proxy/event/timer.hpp"

namespace towline::net {

void keep_alive(int fd);
// Whether the peer has been silent for nearly as long as keepalive allows, although bytes wait for its answer.
// Keepalive does not run then, and TCP alone would resend them for a quarter of an hour.
bool has_vanished(int fd);

// Lets the sockets of one loop check on their peers. One timer serves all, so a socket that closes soon pays nothing.
class PeerChecks {
 public:
  explicit PeerChecks(event::Loop& loop);

  // Runs `check` within five seconds.
  void add(event::Call& check);

 private:
  void run_some();

  event::Loop& loop_;
  event::CallQueue waiting_;
  event::CallQueue due_;
  event::Call more_ = event::Call::to<&PeerChecks::run_some>(this);
  event::Timer timer_;
};

}  // namespace towline::net
