#pragma once

#include "proxy/pump/transfer.hpp"
#include "proxy/stream/connecting.hpp"
#include "proxy/route/counters.hpp"

// The relay as it passes from one program to the next in an upgrade.
namespace towline::route {

using StreamId = std::uint64_t;

struct SavedPort {
  static auto fields(auto& r) {
    return std::tie(r.counters, r.listen, r.is_agents, r.idle_timeout, r.targets, r.udp, r.allow_given);
  }

  Counters counters;  // its two labels identify the port
  std::uint16_t listen = 0;
  bool is_agents = false;
  Duration idle_timeout{0};
  std::vector<target::SavedTarget> targets;
  bool udp = false;
  bool allow_given = false;
};

struct SavedStream {
  static auto fields(auto& r) {
    return std::tie(r.id, r.port, r.peer, r.client_address, r.accepted_at, r.hello, r.client, r.target, r.chosen,
                    r.sent_while_connecting, r.connecting, r.pump);
  }

  StreamId id = 0;
  std::uint32_t port = 0;  // an index into SavedRelay::ports
  Endpoint peer;
  Endpoint client_address;
  Duration accepted_at{0};
  tls::HelloInspector hello;
  net::SocketId client = 0;
  net::SocketId target = 0;
  target::SavedCandidate chosen;
  std::uint64_t sent_while_connecting = 0;
  std::optional<SavedConnecting> connecting;  // without it, the stream has a pump
  pump::SavedPump pump;
};

struct SavedLingering {
  static auto fields(auto& r) { return std::tie(r.client, r.hello); }

  net::SocketId client = 0;
  tls::HelloInspector hello;
};

// A client whose route depends on a hello that it has not finished.
struct SavedUnrouted {
  static auto fields(auto& r) { return std::tie(r.client, r.peer, r.dialled, r.received); }

  net::SocketId client = 0;
  Endpoint peer;
  Endpoint dialled;
  std::string received;
};

struct SavedFlow {
  static auto fields(auto& r) {
    return std::tie(r.info, r.port, r.client, r.target, r.chosen, r.started_at, r.active_at, r.traffic);
  }

  target::FlowInfo info;
  std::uint32_t port = 0;    // an index into SavedRelay::ports
  net::SocketId client = 0;  // counts only on an agent; a listener makes its channels anew
  net::SocketId target = 0;
  target::SavedCandidate chosen;
  Duration started_at{0};
  Duration active_at{0};
  Traffic traffic;
};

struct SavedFlows {
  static auto fields(auto& r) { return std::tie(r.closed, r.traffic, r.open); }

  std::uint64_t closed = 0;
  Traffic traffic;
  std::vector<SavedFlow> open;  // the longest idle first
};

struct SavedRelay {
  static auto fields(auto& r) {
    return std::tie(r.last_id, r.closed_streams, r.closed_traffic, r.pipe_shortages, r.draining, r.ports, r.streams,
                    r.lingering, r.lost_streams, r.names, r.unrouted, r.flows);
  }

  StreamId last_id = 0;
  std::uint64_t closed_streams = 0;
  Traffic closed_traffic;
  std::uint64_t pipe_shortages = 0;
  std::vector<std::string> draining;
  std::vector<SavedPort> ports;
  std::vector<SavedStream> streams;
  std::vector<SavedLingering> lingering;
  std::vector<StreamId> lost_streams;  // those of `streams` that are known not to outlast the upgrade
  std::vector<net::SavedName> names;
  std::vector<SavedUnrouted> unrouted;
  SavedFlows flows;
};

}  // namespace towline::route
