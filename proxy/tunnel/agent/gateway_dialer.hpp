#pragma once

#include <map>
#include <random>

#include "proxy/discovery/host_resolver.hpp"
#include "proxy/tunnel/agent/agent_keys.hpp"
#include "proxy/tunnel/agent/link_dialer.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

// Decides when and where an agent dials its control link: each address in turn, through any proxy, with back-off.
class GatewayDialer {
 public:
  // Gets each answer to a login, and each failure that dialling again would not mend. It must say what comes next, by
  // calling logged_in(), retry() or dial_anew().
  using OnAnswer = std::function<void(const Endpoint& to, LinkDialer::Outcome outcome)>;

  // Dials as soon as the loop runs. Each attempt reads `keys` and `login` anew. `label` starts each line of the log.
  GatewayDialer(event::Loop& loop, std::string label, std::optional<egress::Proxy> proxy, const AgentKeys& keys,
                const Login& login, OnAnswer on_answer);

  void logged_in(const Endpoint& to);
  // Goes on to the next address. After the last, it logs `reason` and backs off.
  void retry(const std::string& reason);
  // These two drop the attempts that are under way.
  void dial_anew(Duration delay = Duration{0});
  void stop();

  // Each starts to dial again, after a control link has failed or the gateway has ended it on purpose.
  void on_link_lost();
  void on_link_closed(Duration delay);

  void write_log(log::Level level, const std::string& text) { log_.write(level, label_ + ": " + text); }
  void log_connected();
  // Makes `text` the last error, and logs it unless it was that already.
  void log_error(log::Level level, const std::string& text);
  void set_last_error(std::string text) { last_error_ = std::move(text); }
  [[nodiscard]] const std::string& last_error() const { return last_error_; }

  // Where the last login succeeded, which is where data links go too.
  [[nodiscard]] const Endpoint& reached_at() const { return reached_at_; }
  [[nodiscard]] LinkDialer::Options link_options(const Endpoint& to) const;
  // Resolves the gateway's host, or the proxy's if there is one.
  [[nodiscard]] discovery::HostResolver& first_hop() { return first_hop_; }

 private:
  [[nodiscard]] const config::HostPort& first_hop_address() const;
  [[nodiscard]] bool has_untried_address() const;
  [[nodiscard]] bool await_addresses(const discovery::HostResolver& resolver, std::string_view advice);
  void dial();
  void dial_after(Duration delay);

  event::Loop& loop_;
  std::string label_;
  std::optional<egress::Proxy> proxy_;
  const AgentKeys& keys_;
  const Login& login_;
  OnAnswer on_answer_;

  discovery::HostResolver first_hop_;
  std::size_t next_address_ = 0;
  std::optional<discovery::HostResolver> behind_proxy_;  // resolves the gateway's host for a proxy that takes addresses
  std::size_t next_behind_proxy_ = 0;
  Endpoint reached_at_;

  std::map<std::uint64_t, LinkDialer> attempts_;
  std::uint64_t last_attempt_ = 0;
  Duration pause_ = timers::kFirstRetry;
  Duration logged_in_at_{0};
  std::minstd_rand jitter_{std::random_device()()};
  event::Timer timer_;

  std::string last_error_;
  log::Throttle log_;
};

}  // namespace towline::tunnel
