#pragma once

#include <algorithm>

#include "config/config.hpp"
#include "proxy/tunnel/gateway/gateway_listener.hpp"
#include "proxy/tunnel/gateway/gateway_session.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// An enrolled agent, as its gateway sees it.
class RemoteAgent final : public SessionDriver {
 public:
  RemoteAgent(event::Loop& loop, ReplayPool& pool, const std::shared_ptr<const config::Config>& config,
              std::string name, const tls::Digest& key, std::size_t pending_capacity);

  // Makes `link` the control link. A login from the same agent process keeps the streams; any other resets them.
  void log_in(GatewayListener::AcceptedLink link, const Login& login, Welcome welcome);
  // Tells a connected agent what a reload has changed.
  void welcome_again(Welcome welcome);
  // Takes the socket of `link` and returns true if the ticket was issued to this agent.
  bool redeem(GatewayListener::AcceptedLink& link, const tls::Secret& ticket);

  [[nodiscard]] const tls::Digest& key() const { return key_; }
  [[nodiscard]] bool offers(std::uint16_t port) const {
    return login_.ports.end() != std::ranges::find(login_.ports, port);
  }
  // Opens a stream to `port` on the agent, which must be online.
  std::unique_ptr<net::Socket> open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                    const target::ClientInfo& client_info);

 private:
  // Null between sessions.
  [[nodiscard]] GatewaySession* session() const { return static_cast<GatewaySession*>(current_session()); }
  [[nodiscard]] GatewaySession::Options options() const;
  [[nodiscard]] std::vector<const config::RouteConfig*> routes() const;
  [[nodiscard]] std::string offer_text() const;

  const std::shared_ptr<const config::Config>& config_;  // the gateway's, which a reload replaces
  std::string name_;
  tls::Digest key_;
  std::size_t pending_capacity_;
  Login login_;
  tls::Secret session_id_{};
  log::Throttle login_log_;
};

}  // namespace towline::tunnel
