#pragma once

#include "proxy/relay/relay.hpp"
#include "proxy/tunnel/agent/agent_session.hpp"
#include "proxy/tunnel/agent/gateway_dialer.hpp"
#include "proxy/tunnel/agent/loop_guard.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// Keeps a control link to one gateway, dials the data links that it asks for, and hands its streams to the Relay.
class Agent final : public SessionDriver, AgentSession::Requests {
 public:
  struct Options {
    const config::Config& config;
    relay::Relay& relay;
    std::filesystem::path directory;
    std::string version;
  };

  // `on_fatal` is called when the gateway permanently refuses a token that has never worked.
  Agent(event::Loop& loop, PayloadPool& pool, Options options, GatewayBinding binding, tls::Identity identity,
        std::function<void(const Problem&)> on_fatal);

  [[nodiscard]] std::string state_file() const { return keys_.enrolment().file_name(); }
  [[nodiscard]] const tls::Digest& key() const { return keys_.newest().fingerprint(); }
  [[nodiscard]] bool fatal() const { return refusal_lasts_ && keys_.has_token(); }
  [[nodiscard]] PeerState state() const;

 private:
  template <class>
  friend struct upgrade::Conversion;

  enum class Refusal : std::uint8_t {
    passing,  // an upgrade of either end mends it
    lasting,  // the gateway has another key, or does not know the agent's
  };

  void on_change() override;
  void on_goodbye(const Goodbye& goodbye) override;
  void on_welcome(const Welcome& welcome) override { loop_guard_.on_welcome(welcome); }
  void on_open(const Open& open) override;
  void on_open_flow(const OpenFlow& open, std::unique_ptr<net::DatagramChannel> channel) override;
  void on_ticket(const Ticket& ticket) override;

  // Null between sessions.
  [[nodiscard]] AgentSession* session() const { return static_cast<AgentSession*>(current_session()); }
  [[nodiscard]] std::string how_to_join_again() const;
  void on_answer(const Endpoint& to, LinkDialer::Outcome outcome);
  void on_login_refused(const Goodbye& goodbye);
  void on_logged_in(const Endpoint& to, FramedLink framed, const Welcome& welcome);
  void on_refusal(Refusal kind, const Problem& refusal);

  Options options_;
  const config::RouteConfig& route_;
  std::size_t ordinal_;  // the index of route_ among the agent routes
  std::function<void(const Problem&)> on_fatal_;
  Login login_;  // without the token's secret, which each attempt takes from keys_
  tls::Secret session_id_{};
  bool refusal_lasts_ = false;  // of the last refusal, if there has been one since the last login
  AgentKeys keys_;
  LoopGuard loop_guard_;
  GatewayDialer dialer_;
  std::map<LinkId, LinkDialer> links_;  // the data links that are being dialled
};

}  // namespace towline::tunnel
