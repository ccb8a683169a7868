#pragma once

#include "proxy/route/relay.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::admin {

struct TargetState {
  std::string label;
  std::string health;  // up, down, unknown or unused
  std::string check;
  std::string last_error;
};

struct PortState {
  route::Counters counters;  // its traffic includes that of open streams
  std::size_t open = 0;
  std::size_t held = 0;
  bool removed = false;  // by a reload, and still has streams
  std::vector<TargetState> targets;
};

struct BrokenHop {
  std::string hop;
  std::string detail;
};

// All that status and the metrics show, as a value that another thread can take.
struct Snapshot {
  // Adds all that these two know. Without a relay, `why_not_ready` stays as it is.
  void collect(const route::Relay* relay, std::vector<tunnel::PeerState> tunnels);

  std::string name;
  std::string command;
  std::string version;
  std::string file;
  Duration uptime{0};
  std::uint64_t reloads = 0;
  std::uint64_t failed_reloads = 0;
  std::string reload_error;  // if the last one has failed
  std::string why_not_ready;
  bool dialling = false;  // a target that is not known to be down has yet to answer
  std::uint64_t closed_streams = 0;
  std::size_t max_streams = 0;
  std::uint64_t pipe_shortages = 0;
  route::Traffic traffic;
  std::vector<PortState> ports;
  std::vector<tunnel::PeerState> peers;
  std::vector<BrokenHop> broken;
};

}  // namespace towline::admin
