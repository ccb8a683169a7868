#pragma once

#include "proxy/relay/relay.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::admin {

enum class Health : std::uint8_t {
  unknown,
  up,
  down,
  unused,  // down, on a default port that the target may not serve at all
};

struct TargetState {
  std::string label;
  Health health = Health::unknown;
  std::string check;
  std::string last_error;
  std::size_t streams = 0;
  bool draining = false;
  bool untried = false;  // only a client will tell whether it answers, so it counts as ready
  bool removed = false;  // a reload has removed it, but it still has streams
};

struct PortState {
  route::Counters counters;  // `traffic` includes that of open streams
  std::size_t open = 0;
  bool udp = false;
  bool removed = false;  // a reload has removed the port, but it still has streams
  std::vector<TargetState> targets;
};

struct BrokenHop {
  std::string hop;
  std::string detail;
};

// Everything that `status` and the metrics show, copied so that another thread can format it.
struct Snapshot {
  // Fills in the state of the relay and the tunnels. If `relay` is null, `why_not_ready` is left as it is.
  void collect(const relay::Relay* relay, std::vector<tunnel::PeerState> tunnels);

  std::string name;
  std::string command;
  std::string version;
  std::string file;
  Duration uptime{0};
  std::uint64_t reloads = 0;
  std::uint64_t failed_reloads = 0;
  std::string reload_error;  // set if the last reload failed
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
