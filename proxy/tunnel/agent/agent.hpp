#pragma once

#include <random>

#include "proxy/discovery/host_resolver.hpp"
#include "proxy/route/relay.hpp"
#include "proxy/tunnel/agent/agent_session.hpp"
#include "proxy/tunnel/agent/link_dialer.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// Keeps a control link to one gateway, dials the data links that it asks for, and hands its streams to the Relay.
class Agent final : public SessionDriver, AgentSession::Requests {
 public:
  struct Options {
    const config::Config& config;
    route::Relay& relay;
    std::filesystem::path directory;
    std::string version;
  };

  // `on_fatal` is called when the gateway permanently refuses a token that has never worked.
  Agent(event::Loop& loop, PayloadPool& pool, Options options, GatewayBinding binding, tls::Identity identity,
        std::function<void(const Problem&)> on_fatal);
  ~Agent() override;

  // Returns nullopt between sessions.
  std::optional<SavedAgent> save();
  // Does nothing if `saved` is for another gateway.
  void restore(const SavedAgent& saved, net::RestoredSockets& sockets);

  [[nodiscard]] std::string state_file() const { return binding_.enrolment.file_name(); }
  [[nodiscard]] const tls::Digest& key() const { return identity_.fingerprint(); }
  [[nodiscard]] bool fatal() const { return fatal_; }
  [[nodiscard]] PeerState state() const;

 private:
  void on_change() override;
  void on_goodbye(const Goodbye& goodbye) override;
  void on_welcome(const Welcome& welcome) override;
  void on_open(const Open& open) override;
  void on_open_flow(const OpenFlow& open, std::unique_ptr<net::DatagramChannel> channel) override;
  void on_ticket(const Ticket& ticket) override;

  // Null between sessions.
  [[nodiscard]] AgentSession* session() const { return static_cast<AgentSession*>(current_session()); }
  [[nodiscard]] const config::RouteConfig& route() const { return options_.config.routes[binding_.route]; }
  [[nodiscard]] LinkDialer::Options link_options(const Endpoint& to) const;
  [[nodiscard]] bool await_addresses(const discovery::HostResolver& resolver);
  void dial_gateway();
  void on_answer(const Endpoint& to, LinkDialer::Outcome outcome);
  void welcome(const Endpoint& to, FramedLink framed, const Welcome& welcome);
  void confirm_enrolment();
  void on_not_enrolled(const Problem& refusal);
  bool try_previous_key();
  void guard_against_loops();
  void guard_dialled(const target::ClientInfo& client_info, bool udp);
  void on_refusal(const Problem& refusal, bool lasting);
  void retry(const std::string& reason);
  void dial_after(Duration delay);
  void log_if_changed(log::Level level, const std::string& text);

  Options options_;
  GatewayBinding binding_;
  tls::Identity identity_;
  std::vector<tls::Identity> previous_identities_;  // older keys, kept until the token is accepted or given up
  std::optional<std::size_t> previous_in_use_;      // the older key being tried instead of the token's key
  std::optional<Problem> token_refusal_;            // why the token was refused; unset after a `try_later`
  std::function<void(const Problem&)> on_fatal_;
  Login login_;
  tls::Digest network_{};
  bool shares_network_ = false;                  // the gateway is on this network stack
  target::LocalAddresses::Listeners listeners_;  // the gateway's listeners, not to be dialled if shares_network_
  std::size_t ordinal_;                          // the index of this agent's route among the agent routes
  discovery::HostResolver resolver_;             // resolves the gateway's host, or the proxy's if there is one
  std::optional<discovery::HostResolver> behind_proxy_;  // resolves the gateway's host for a proxy that takes addresses
  std::size_t next_behind_proxy_ = 0;
  Endpoint reached_at_;
  tls::Secret session_id_{};
  std::map<std::uint64_t, LinkDialer> logins_;
  std::map<LinkId, LinkDialer> links_;
  std::uint64_t last_login_ = 0;
  std::size_t next_address_ = 0;
  Duration pause_;
  Duration welcomed_at_{0};
  std::string last_error_;
  bool refused_ = false;
  bool fatal_ = false;
  std::minstd_rand jitter_;
  event::Work writer_;
  event::Timer dial_timer_;
  log::Throttle dial_log_;
};

}  // namespace towline::tunnel
