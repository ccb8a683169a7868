#pragma once

#include <random>

#include "proxy/route/relay.hpp"
#include "proxy/tunnel/agent/link_dialer.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// Keeps a control link to one gateway, dials the data links that it asks for, and hands its streams to the Relay.
class Agent final : public Peer {
 public:
  struct Setting {
    const config::Config& config;
    route::Relay& relay;
    std::filesystem::path directory;
  };

  // `on_hopeless` is called when a token that has never worked is refused for good.
  Agent(io::Loop& loop, RetentionPool& pool, Setting setting, Pairing pairing, tls::Identity identity,
        std::function<void(const Problem&)> on_hopeless);
  ~Agent() override;

  [[nodiscard]] bool hopeless() const { return hopeless_; }
  [[nodiscard]] PeerState state() const;

 private:
  void on_change() override;
  void on_goodbye(const Goodbye& goodbye) override;
  void on_welcome(const Welcome& welcome) override;
  void on_open(const Open& open) override;
  void on_ticket(const Ticket& ticket) override;

  [[nodiscard]] const config::Route& route() const { return setting_.config.routes[pairing_.route]; }
  [[nodiscard]] Call::Plan plan(const config::Endpoint& to) const;
  void call();
  void on_answer(const config::Endpoint& to, Call::Outcome outcome);
  void welcome(const config::Endpoint& to, Wire wire, const Welcome& welcome);
  void confirm_enrolment();
  void on_not_enrolled(const Problem& refusal);
  bool try_previous_key();
  void guard_against_loops();
  void on_refusal(const Problem& refusal, bool lasting);
  void retry(const std::string& reason);
  void call_after(Duration delay);
  void complain(log::Level level, const std::string& text);

  Setting setting_;
  Pairing pairing_;
  tls::Identity identity_;
  std::vector<tls::Identity> previous_identities_;  // until the token is settled
  std::optional<std::size_t> previous_in_use_;      // in the token's place
  std::optional<Problem> token_refusal_;            // unless the gateway has only put the token off
  std::function<void(const Problem&)> on_hopeless_;
  Login login_;
  tls::Digest network_{};
  bool shares_network_ = false;           // with the gateway
  std::set<config::Endpoint> listeners_;  // the gateway's, if so
  std::size_t ordinal_;                   // of its route, among the agents'
  target::Host host_;                     // the gateway, or the proxy
  config::Endpoint reached_at_;
  tls::Secret session_id_{};
  std::map<std::uint64_t, Call> logins_;
  std::map<LinkId, Call> links_;
  std::uint64_t last_login_ = 0;
  std::size_t next_address_ = 0;
  Duration pause_;
  Duration welcomed_at_{0};
  std::string complaint_;
  bool refused_ = false;
  bool hopeless_ = false;
  std::minstd_rand jitter_;
  io::Job writer_;
  io::Timer call_timer_;
  log::Throttle call_log_;
};

}  // namespace towline::tunnel
