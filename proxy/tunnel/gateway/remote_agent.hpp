#pragma once

#include "config/config.hpp"
#include "proxy/tunnel/enrolment/sightings.hpp"
#include "proxy/tunnel/gateway/gateway_listener.hpp"
#include "proxy/tunnel/gateway/gateway_session.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// An enrolled agent, as its gateway sees it.
class RemoteAgent final : public SessionDriver {
 public:
  RemoteAgent(event::Loop& loop, PayloadPool& pool, const std::shared_ptr<const config::Config>& config,
              std::string name, const tls::Digest& key, std::size_t pending_capacity, std::function<void()> on_change);

  // For a login that the registry has admitted under this agent's name. The process that has the session may change its
  // key, as it does when it is upgraded with a new token. Returns false if another process has a new key.
  bool follow_key(const tls::Digest& key, const Login& login);
  // Makes `link` the control link. A login from the same agent process keeps the streams; any other resets them.
  void log_in(AcceptedLink link, const Login& login, Welcome welcome);
  // Tells a connected agent what a reload has changed.
  void welcome_again(Welcome welcome);
  // Takes the socket of `link` and returns true if the ticket was issued to this agent.
  bool redeem(AcceptedLink& link, const tls::Secret& ticket);

  // Brings `seen` up to date, if this process has had a login from the agent.
  void update(Sighting& seen) const;

  [[nodiscard]] const tls::Digest& key() const { return key_; }
  void set_same_cluster(bool same) { same_cluster_ = same; }
  // Whether the target `agent:NAME` leads to it, or with an empty name, the target `agent`.
  [[nodiscard]] bool serves(const std::string& name) const { return name.empty() ? same_cluster_ : name == name_; }
  // Whether it offers any of these ports.
  [[nodiscard]] bool offers(const config::PortMap& ports) const;
  [[nodiscard]] bool expects_login() const { return session() != nullptr && session()->expects_login(); }
  // The least that the agent demands for its streams.
  [[nodiscard]] config::Encryption encryption() const { return login_.encrypt; }
  // Null between sessions.
  [[nodiscard]] GatewaySession* session() const { return static_cast<GatewaySession*>(current_session()); }

 private:
  template <class>
  friend struct upgrade::Conversion;

  void on_change() override;
  void on_goodbye(const Goodbye& /*goodbye*/) override { on_change(); }

  [[nodiscard]] GatewaySession::Options options() const;
  [[nodiscard]] bool has_route() const;
  [[nodiscard]] std::string offer_text() const;
  void set_login(const Login& login);

  const std::shared_ptr<const config::Config>& config_;  // the gateway's, which a reload replaces
  std::string name_;
  tls::Digest key_;
  bool same_cluster_ = false;
  std::size_t pending_capacity_;
  std::function<void()> on_change_;
  Login login_;  // with its ports sorted
  std::string address_;
  std::chrono::system_clock::time_point changed_at_;
  tls::Secret session_id_{};
  log::Throttle login_log_;
};

using RemoteAgents = std::map<std::string, std::unique_ptr<RemoteAgent>>;  // by name

}  // namespace towline::tunnel
