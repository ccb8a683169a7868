#pragma once

#include <algorithm>

#include "config/config.hpp"
#include "proxy/tunnel/gateway/gateway_listener.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// An enrolled agent, as its gateway sees it.
class RemoteAgent final : public Peer {
 public:
  RemoteAgent(io::Loop& loop, RetentionPool& pool, const config::Config& config, std::string name,
              const tls::Digest& key, std::size_t lobby_capacity);

  // A login from the same process keeps its streams. One from another resets them.
  void log_in(Lobby::Guest guest, const Login& login, Welcome welcome);
  // Tells a connected agent what a reload has changed.
  void welcome_again(Welcome welcome);
  // Takes the guest's link if the ticket is one of this agent's.
  bool redeem(Lobby::Guest& guest, const tls::Secret& ticket);

  [[nodiscard]] const tls::Digest& key() const { return key_; }
  [[nodiscard]] bool offers(std::uint16_t port) const {
    return login_.ports.end() != std::ranges::find(login_.ports, port);
  }
  // It must be online.
  std::unique_ptr<io::Socket> open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                   const target::Caller& caller);

 private:
  [[nodiscard]] Session::Terms terms() const;
  [[nodiscard]] std::vector<const config::Route*> routes() const;
  [[nodiscard]] std::string offer_text() const;

  const config::Config& config_;
  std::string name_;
  tls::Digest key_;
  std::size_t lobby_capacity_;
  Login login_;
  tls::Secret session_id_{};
  log::Throttle login_log_;
};

}  // namespace towline::tunnel
