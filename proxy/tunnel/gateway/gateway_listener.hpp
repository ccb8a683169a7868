#pragma once

#include <list>
#include <map>

#include "config/config.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/route/listener_registry.hpp"
#include "proxy/tunnel/protocol/framed_link.hpp"
#include "tls/tls_socket.hpp"

namespace towline::tunnel {

// A connection and what is known of its peer. The gateway gets it once it has sent a Login or a ticket.
struct AcceptedLink {
  FramedLink framed;
  Endpoint peer;
  std::optional<tls::Digest> key;  // the fingerprint of the peer's key, on a TLS link
};

// The gateway's port, and its pending links: connections that have not yet sent a Login or a ticket. Their number and
// lifetime are limited. At the limit, a new one evicts the one that is least likely to be an agent.
class GatewayListener {
 public:
  using OnLogin = std::function<void(AcceptedLink link, const Login& login)>;
  using OnDataLink = std::function<void(AcceptedLink link, const tls::Secret& ticket)>;

  GatewayListener(event::Loop& loop, const tls::Identity& identity, std::size_t capacity, OnLogin on_login,
                  OnDataLink on_data_link);

  // Opens the port and returns its addresses as text, for the log.
  Result<std::string> listen(route::ListenerRegistry& registry, const config::ListenConfig& gateway);

 private:
  enum class Awaiting : std::uint8_t { first_byte, preamble, login };

  struct PendingLink final : net::SocketCallbacks {
    PendingLink(GatewayListener& owner, AcceptedLink arrived, Duration until)
        : parent(owner), link(std::move(arrived)), deadline(until) {}
    void on_ready() override { parent.advance(*this); }

    GatewayListener& parent;
    AcceptedLink link;
    Duration deadline;
    tls::TlsSocket* tls = nullptr;
    Awaiting awaiting = Awaiting::first_byte;
  };

  void on_client(net::Listener::Client client);
  void evict_one();
  void advance(PendingLink& pending);
  bool detect_tls(PendingLink& pending);
  void on_preamble(PendingLink& pending, const Preamble& preamble);
  void reject(PendingLink& pending, std::string_view reason);
  AcceptedLink release(PendingLink& pending);
  void expire();

  event::Loop& loop_;
  const tls::Identity& identity_;
  std::size_t capacity_;
  OnLogin on_login_;
  OnDataLink on_data_link_;
  std::vector<std::unique_ptr<route::Acceptor>> acceptors_;
  std::list<PendingLink> pending_;  // oldest first
  std::map<IpAddress, std::size_t> pending_per_address_;
  event::Timer expiry_;
  log::Throttle reject_log_;
  log::Throttle version_log_;
};

}  // namespace towline::tunnel
