#pragma once

#include "proxy/base/codec.hpp"
#include "proxy/net/remote_connect.hpp"
#include "proxy/os/log.hpp"
#include "proxy/route/counters.hpp"
#include "proxy/tunnel/protocol/session.hpp"

// All that one program passes to the next in an upgrade, as docs/internals/handover.md specifies it. The next release
// must take over from it, so a field is never removed, moved or given another type. A new one goes at the end of its
// record.

namespace towline::codec {

// Plain values that are records as they stand.
template <>
struct Layout<route::Traffic> {
  static auto fields(auto& r) { return std::tie(r.to_target, r.to_client, r.spliced); }
};
template <>
struct Layout<route::DialTimes> {
  static auto fields(auto& r) { return std::tie(r.counts, r.sum); }
};
template <>
struct Layout<route::DatagramCounts> {
  static auto fields(auto& r) { return std::tie(r.to_target, r.to_client, r.dropped); }
};
template <>
struct Layout<route::Counters> {
  static auto fields(auto& r) {
    return std::tie(r.route, r.listen, r.clean, r.aborted, r.unserved, r.not_allowed, r.over_cap, r.last_refused,
                    r.traffic, r.dial_times, r.unknown_name, r.datagrams, r.held);
  }
};
template <>
struct Layout<target::FlowInfo> {
  static auto fields(auto& r) { return std::tie(r.id, r.client, r.timeout, r.one_way); }
};
template <>
struct Layout<tunnel::Session::Terms> {
  static auto fields(auto& r) { return std::tie(r.our_window, r.their_window, r.capabilities); }
};

}  // namespace towline::codec

namespace towline::upgrade::saved {

// Names a socket or a datagram channel. Zero is none.
using SocketId = std::uint64_t;

struct Listener {
  static auto fields(auto& r) { return std::tie(r.at, r.descriptor); }

  Endpoint at;
  std::uint32_t descriptor = 0;
};

// A socket's place in the epoll set, and what its events have said so far.
struct Watch {
  static auto fields(auto& r) { return std::tie(r.serial, r.input, r.readable, r.writable); }

  std::uint32_t serial = 0;
  std::uint8_t input = 0;
  bool readable = false;
  bool writable = false;
};

// What the kernel does not know about a TCP socket, or would report only once.
struct Socket {
  static auto fields(auto& r) {
    return std::tie(r.id, r.descriptor, r.error, r.dialled_port, r.connected, r.resets, r.writing_ended,
                    r.fin_before_failure, r.urgent, r.path_checked, r.kept_alive, r.watch);
  }

  SocketId id = 0;
  std::uint32_t descriptor = 0;
  std::uint16_t error = 0;  // an errno value
  std::uint16_t dialled_port = 0;
  bool connected = false;
  bool resets = false;
  bool writing_ended = false;
  bool fin_before_failure = false;
  bool urgent = false;
  bool path_checked = false;
  bool kept_alive = false;
  std::optional<Watch> watch;
};

struct UdpSocket {
  static auto fields(auto& r) { return std::tie(r.id, r.descriptor); }

  SocketId id = 0;
  std::uint32_t descriptor = 0;
};

// A host's name, and what it last resolved to.
struct Name {
  static auto fields(auto& r) { return std::tie(r.name, r.addresses); }

  std::string name;
  std::vector<IpAddress> addresses;
};

struct Candidate {
  static auto fields(auto& r) { return std::tie(r.label, r.port, r.address, r.agent); }

  std::string label;  // empty if there is none
  std::uint16_t port = 0;
  std::optional<IpAddress> address;
  std::string agent;
};

struct FailedCheck {
  static auto fields(auto& r) { return std::tie(r.at, r.count, r.fault); }

  Candidate at;
  std::uint32_t count = 0;
  std::string fault;
};

struct Target {
  static auto fields(auto& r) { return std::tie(r.label, r.state, r.in_use, r.last_error, r.failed_checks); }

  std::string label;
  std::uint8_t state = 0;
  bool in_use = false;
  std::string last_error;
  std::vector<FailedCheck> failed_checks;
};

struct Port {
  static auto fields(auto& r) {
    return std::tie(r.counters, r.listen, r.is_tunnel, r.idle_timeout, r.targets, r.udp, r.allow_given);
  }

  route::Counters counters;
  std::uint16_t listen = 0;
  bool is_tunnel = false;
  Duration idle_timeout{0};
  std::vector<Target> targets;
  bool udp = false;
  bool allow_given = false;
};

struct Hello {
  static auto fields(auto& r) { return std::tie(r.state, r.header_seen, r.record_left, r.message_seen, r.body_size); }

  std::uint8_t state = 0;
  std::uint8_t header_seen = 0;
  std::uint32_t record_left = 0;
  std::uint32_t message_seen = 0;
  std::uint32_t body_size = 0;
};

struct Attempt {
  static auto fields(auto& r) { return std::tie(r.socket, r.candidate, r.expires, r.first_round); }

  SocketId socket = 0;
  Candidate candidate;
  Duration expires{0};
  bool first_round = false;
};

struct Dialer {
  static auto fields(auto& r) { return std::tie(r.client_info, r.started, r.deadline, r.first_round, r.attempts); }

  target::ClientInfo client_info;
  Duration started{0};
  Duration deadline{0};
  bool first_round = true;
  std::vector<Attempt> attempts;
};

struct Connecting {
  static auto fields(auto& r) {
    return std::tie(r.dialer, r.received, r.sent, r.held, r.pending, r.sent_past_hello, r.client_ended, r.target_ended,
                    r.hang_up_passed_on, r.timed);
  }

  Dialer dialer;
  codec::Payload received;
  std::uint64_t sent = 0;
  bool held = false;
  bool pending = false;
  bool sent_past_hello = false;
  bool client_ended = false;
  bool target_ended = false;
  bool hang_up_passed_on = false;
  bool timed = false;
};

struct Direction {
  static auto fields(auto& r) { return std::tie(r.state, r.written, r.spliced, r.backlog); }

  std::uint8_t state = 0;
  std::uint64_t written = 0;
  std::uint64_t spliced = 0;
  codec::Payload backlog;
};

struct Relaying {
  static auto fields(auto& r) { return std::tie(r.upstream, r.downstream, r.last_progress); }

  Direction upstream;
  Direction downstream;
  Duration last_progress{0};
};

struct Stream {
  static auto fields(auto& r) {
    return std::tie(r.id, r.port, r.peer, r.client_address, r.accepted_at, r.hello, r.client, r.target, r.chosen,
                    r.sent_while_connecting, r.connecting, r.relaying);
  }

  route::StreamId id = 0;
  std::uint32_t port = 0;  // an index into Relay::ports
  Endpoint peer;
  Endpoint client_address;
  Duration accepted_at{0};
  Hello hello;
  SocketId client = 0;
  SocketId target = 0;
  Candidate chosen;
  std::uint64_t sent_while_connecting = 0;
  std::optional<Connecting> connecting;  // without it, the stream is relaying
  Relaying relaying;
};

struct Lingering {
  static auto fields(auto& r) { return std::tie(r.client, r.hello); }

  SocketId client = 0;
  Hello hello;
};

struct Inspecting {
  static auto fields(auto& r) { return std::tie(r.client, r.peer, r.dialled, r.received, r.awaits_proxy_header); }

  SocketId client = 0;
  Endpoint peer;
  Endpoint dialled;
  std::string_view received;
  bool awaits_proxy_header = false;
};

struct Flow {
  static auto fields(auto& r) {
    return std::tie(r.info, r.port, r.client, r.target, r.chosen, r.started_at, r.active_at, r.traffic);
  }

  target::FlowInfo info;
  std::uint32_t port = 0;  // an index into Relay::ports
  SocketId client = 0;     // counts only on an agent; a listener makes its channels anew
  SocketId target = 0;
  Candidate chosen;
  Duration started_at{0};
  Duration active_at{0};
  route::Traffic traffic;
};

struct Flows {
  static auto fields(auto& r) { return std::tie(r.closed, r.traffic, r.open); }

  std::uint64_t closed = 0;
  route::Traffic traffic;
  std::vector<Flow> open;  // the longest idle first
};

struct Relay {
  static auto fields(auto& r) {
    return std::tie(r.last_id, r.closed_streams, r.closed_traffic, r.pipe_shortages, r.draining, r.ports, r.streams,
                    r.lingering, r.lost_streams, r.names, r.inspecting, r.flows);
  }

  route::StreamId last_id = 0;
  std::uint64_t closed_streams = 0;
  route::Traffic closed_traffic;
  std::uint64_t pipe_shortages = 0;
  std::vector<std::string> draining;
  std::vector<Port> ports;
  std::vector<Stream> streams;
  std::vector<Lingering> lingering;
  std::vector<route::StreamId> lost_streams;  // those of `streams` that are known not to outlast the upgrade
  std::vector<Name> names;
  std::vector<Inspecting> inspecting;
  Flows flows;
};

struct Encryption {
  static auto fields(auto& r) { return std::tie(r.encrypted, r.hello, r.start); }

  std::optional<bool> encrypted;
  Hello hello;
  std::string_view start;
};

struct TunnelStream {
  static auto fields(auto& r) {
    return std::tie(r.open, r.mine, r.theirs, r.replay, r.replay_written, r.unread, r.encryption, r.user,
                    r.connect_state, r.writing, r.read_to_end);
  }

  tunnel::Open open;
  tunnel::Status mine;  // its `limit` is kStartWindow past what has been read
  tunnel::Status theirs;
  codec::Payload replay;             // the bytes that end at `mine.sent`
  std::uint64_t replay_written = 0;  // how many of those have been written to a link
  codec::Payload unread;             // the bytes that end at `mine.received`
  Encryption encryption;
  SocketId user = 0;  // zero once the user has closed its socket
  net::ConnectState connect_state = net::ConnectState::connected;
  bool writing = false;
  bool read_to_end = false;
};

struct TunnelFlow {
  static auto fields(auto& r) { return std::tie(r.open, r.user); }

  tunnel::OpenFlow open;
  SocketId user = 0;
};

// Its links are not carried, but made again.
struct Session {
  static auto fields(auto& r) { return std::tie(r.terms, r.last_stream, r.streams, r.flows); }

  tunnel::Session::Terms terms;
  tunnel::StreamId last_stream = 0;
  std::vector<TunnelStream> streams;
  std::vector<TunnelFlow> flows;
};

// An agent, as its gateway sees it.
struct RemoteAgent {
  static auto fields(auto& r) { return std::tie(r.name, r.key, r.login, r.session_id, r.session, r.address); }

  std::string name;
  tls::Digest key{};
  tunnel::Login login;
  tls::Secret session_id{};
  Session session;
  std::string address;  // empty unless it was online
};

// An agent's connection to one gateway.
struct Agent {
  static auto fields(auto& r) { return std::tie(r.enrolment, r.process, r.session_id, r.session, r.first_hop); }

  std::string enrolment;  // the name of its file
  tls::Secret process{};
  tls::Secret session_id{};
  Session session;
  Name first_hop;  // the gateway, or the proxy before it
};

struct Tunnels {
  static auto fields(auto& r) { return std::tie(r.remote_agents, r.agents); }

  std::vector<RemoteAgent> remote_agents;
  std::vector<Agent> agents;
};

}  // namespace towline::upgrade::saved
