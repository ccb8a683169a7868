#include "proxy/tunnel/gateway/remote_agent.hpp"

#include "proxy/base/text.hpp"

namespace towline::tunnel {

RemoteAgent::RemoteAgent(event::Loop& loop, PayloadPool& pool, const std::shared_ptr<const config::Config>& config,
                         std::string name, const tls::Digest& key, std::size_t pending_capacity,
                         std::function<void()> on_change)
    : SessionDriver(loop, pool, "agent " + name),
      config_(config),
      name_(std::move(name)),
      key_(key),
      pending_capacity_(pending_capacity),
      on_change_(std::move(on_change)),
      login_log_(loop, 8) {}

bool RemoteAgent::has_route() const {
  return std::ranges::any_of(config_->routes, [this](const config::RouteConfig& route) {
    return std::ranges::any_of(route.targets, [this](const config::TargetConfig& target) {
      const auto* spec = std::get_if<config::AgentTarget>(&target.spec);
      return spec != nullptr && serves(spec->agent);
    });
  });
}

GatewaySession::Options RemoteAgent::options() const {
  GatewaySession::Options options{.terms = {.our_window = config_->resume_window,
                                            .their_window = login_.window,
                                            .capabilities = login_.capabilities}};
  // Stay well below the listener's limit on pending links, or this agent's links would evict each other.
  options.links_at_once = std::clamp<std::size_t>(pending_capacity_ / 3, 1, options.links_at_once);
  return options;
}

std::string RemoteAgent::offer_text() const {
  static constexpr std::size_t kMaxPortsShown = 12;
  auto all = config::as_ranges(login_.ports, config::Protocol::tcp);
  std::ranges::copy(config::as_ranges(login_.udp_ports, config::Protocol::udp), std::back_inserter(all));
  return list_text(std::span(all).first(std::min(all.size(), kMaxPortsShown))) +
         (all.size() > kMaxPortsShown ? " and more" : "");
}

bool RemoteAgent::offers(const config::PortMap& ports) const {
  const auto& offered = ports.is_udp() ? login_.udp_ports : login_.ports;
  const auto first = std::ranges::lower_bound(offered, ports.listen);
  return first != offered.end() && ports.contains(*first, ports.is_udp());
}

void RemoteAgent::set_login(const Login& login) {
  login_ = login;
  login_.secret.clear();
  std::ranges::sort(login_.ports);
  std::ranges::sort(login_.udp_ports);
}

bool RemoteAgent::follow_key(const tls::Digest& key, const Login& login) {
  if (session() != nullptr && login.process == login_.process) key_ = key;
  return key_ == key;
}

void RemoteAgent::log_in(AcceptedLink link, const Login& login, Welcome welcome) {
  const bool same_process = session() != nullptr && login.process == login_.process;
  set_login(login);  // even the same process may have upgraded, and offer other ports
  address_ = link.peer.address.text();
  if (!same_process) {
    const auto reason =
        fmt::format("another process, at {}, has logged in with this agent's key; give each its own token", address_);
    send(Goodbye{.cause = Goodbye::replaced, .reason = reason});
    session_id_ = tls::random_secret();
    begin_session(std::make_unique<GatewaySession>(session_callbacks(), pool(), options()));
  }
  login_log_.write(log::Level::info, fmt::format("{}: connected from {}; it offers {}{}", label(), link.peer.text(),
                                                 offer_text(), has_route() ? "" : ", but no route leads to it"));
  welcome.session = session_id_;
  link.framed.send(welcome);
  adopt(std::move(link.framed));
  on_change();
}

void RemoteAgent::on_change() {
  changed_at_ = std::chrono::system_clock::now();
  on_change_();
}

void RemoteAgent::update(Sighting& seen) const {
  static constexpr std::size_t kMaxPorts = 100;  // so that the file stays under its limit with every agent in it
  static constexpr std::size_t kMaxVersion = 32;
  if (address_.empty()) return;
  seen = {.connected = online(),
          .at = std::chrono::system_clock::to_time_t(online() ? std::chrono::system_clock::now() : changed_at_),
          .address = address_,
          .version = printable(login_.version.substr(0, kMaxVersion)),
          .ports = login_.ports,
          .offers = offer_text()};
  seen.ports.resize(std::min(seen.ports.size(), kMaxPorts));
}

void RemoteAgent::welcome_again(Welcome welcome) {
  if (session() == nullptr) return;
  welcome.session = session_id_;
  send(welcome);
  session()->schedule_pending();
}

bool RemoteAgent::redeem(AcceptedLink& link, const tls::Secret& ticket) {
  return session() != nullptr && link.key.value_or(key_) == key_ &&
         session()->idle_links().redeem(ticket, link.key.has_value(), link.framed.socket());
}

}  // namespace towline::tunnel
