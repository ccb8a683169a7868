#pragma once

#include "proxy/net/remote_connect.hpp"
#include "proxy/net/saved_sockets.hpp"
#include "proxy/tunnel/protocol/encryption_choice.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

// A session as it passes from one program to the next in an upgrade. Its links do not: they are made again.
namespace towline::tunnel {

// What the Login and the Welcome have settled.
struct SessionTerms {
  static auto fields(auto& r) { return std::tie(r.our_window, r.their_window, r.capabilities); }

  // How many unacknowledged bytes each end keeps for one stream.
  std::uint64_t our_window = 0;
  std::uint64_t their_window = 0;
  std::uint32_t capabilities = 0;  // the peer's
};

struct SavedTunnelStream {
  static auto fields(auto& r) {
    return std::tie(r.open, r.mine, r.theirs, r.replay, r.replay_written, r.unread, r.encryption, r.user,
                    r.connect_state, r.writing, r.read_to_end);
  }

  Open open;
  Status mine;
  Status theirs;
  std::string replay;                // the bytes that end at `mine.sent`
  std::uint64_t replay_written = 0;  // how many of those have been written to a link
  std::string unread;                // the bytes that end at `mine.received`
  EncryptionChoice encryption{config::Encryption::automatic};
  net::SocketId user = 0;  // zero once the user has closed its socket
  net::ConnectState connect_state = net::ConnectState::connected;
  bool writing = false;
  bool read_to_end = false;
};

struct SavedTunnelFlow {
  static auto fields(auto& r) { return std::tie(r.open, r.user); }

  OpenFlow open;
  net::SocketId user = 0;
};

struct SavedSession {
  static auto fields(auto& r) { return std::tie(r.terms, r.last_stream, r.streams, r.flows); }

  // The peer goes on acknowledging by the window that it was first told, so the window may grow but not shrink.
  [[nodiscard]] SessionTerms terms_with(std::uint64_t window) const {
    auto changed = terms;
    changed.our_window = std::max(window, terms.our_window);
    return changed;
  }

  SessionTerms terms;
  StreamId last_stream = 0;
  std::vector<SavedTunnelStream> streams;
  std::vector<SavedTunnelFlow> flows;
};

// An agent, as its gateway sees it.
struct SavedRemoteAgent {
  static auto fields(auto& r) { return std::tie(r.name, r.key, r.login, r.session_id, r.session, r.address); }

  std::string name;
  tls::Digest key{};
  Login login;
  tls::Secret session_id{};
  SavedSession session;
  std::string address;  // empty unless it was online
};

// An agent's connection to one gateway.
struct SavedAgent {
  static auto fields(auto& r) { return std::tie(r.enrolment, r.process, r.session_id, r.session, r.first_hop); }

  std::string enrolment;  // the name of its file
  tls::Secret process{};
  tls::Secret session_id{};
  SavedSession session;
  net::SavedName first_hop;  // the gateway, or the proxy before it
};

struct SavedTunnels {
  static auto fields(auto& r) { return std::tie(r.remote_agents, r.agents); }

  std::vector<SavedRemoteAgent> remote_agents;
  std::vector<SavedAgent> agents;
};

}  // namespace towline::tunnel
