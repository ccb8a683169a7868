#include "proxy/tunnel/gateway/remote_agent.hpp"

#include "proxy/base/text.hpp"

namespace towline::tunnel {
namespace {

using config::Encryption;

constexpr std::size_t kSpares = 8;
constexpr std::size_t kMostPortsShown = 12;

}  // namespace

RemoteAgent::RemoteAgent(io::Loop& loop, RetentionPool& pool, const config::Config& config, std::string name,
                         const tls::Digest& key, std::size_t lobby_capacity)
    : Peer(loop, pool, "agent " + name),
      config_(config),
      name_(std::move(name)),
      key_(key),
      lobby_capacity_(lobby_capacity),
      login_log_(loop, 8) {}

std::vector<const config::Route*> RemoteAgent::routes() const {
  std::vector<const config::Route*> found;
  for (const auto& route : config_.routes) {
    if (std::ranges::any_of(route.targets, [this](const config::Target& target) {
          return target.kind == config::Target::Kind::agent && (target.host.empty() || target.host == name_);
        })) {
      found.push_back(&route);
    }
  }
  return found;
}

Session::Terms RemoteAgent::terms() const {
  Session::Terms terms{.role = Role::gateway, .window = config_.resume_window, .their_window = login_.window};
  // Or its own links would push each other out of the lobby.
  terms.links_at_once = std::clamp<std::size_t>(lobby_capacity_ / 3, 1, terms.links_at_once);
  for (const auto* route : routes()) {
    const auto encrypt = std::max(route->encrypt, login_.encrypt);
    if (encrypt != Encryption::always) terms.plain_spares = kSpares;
    if (encrypt != Encryption::never) terms.sealed_spares = kSpares;
  }
  return terms;
}

std::string RemoteAgent::offer_text() const {
  std::vector<std::string> ports;
  for (const auto port : login_.ports) {
    if (ports.size() < kMostPortsShown) ports.push_back(std::to_string(port));
  }
  return fmt::format("it offers {}{}{}", config::join(ports), ports.size() < login_.ports.size() ? " and more" : "",
                     routes().empty() ? ", but no route leads to it" : "");
}

void RemoteAgent::log_in(Lobby::Guest guest, const Login& login, Welcome welcome) {
  if (session() == nullptr || login.process != login_.process) {
    send(Goodbye{
        .cause = Goodbye::replaced,
        .reason = fmt::format("another process, at {}, has logged in with this agent's key; give each its own token",
                              guest.peer.address.text())});
    login_ = login;
    login_.secret.clear();
    session_id_ = tls::random_secret();
    begin_session(terms());
  }
  login_log_.write(log::Level::info,
                   fmt::format("{}: connected from {}; {}", label(), guest.peer.text(), offer_text()));
  welcome.session = session_id_;
  guest.wire.send(welcome);
  adopt(std::move(guest.wire));
}

void RemoteAgent::welcome_again(Welcome welcome) {
  if (session() == nullptr) return;
  welcome.session = session_id_;
  send(welcome);
  session()->stir();
}

bool RemoteAgent::redeem(Lobby::Guest& guest, const tls::Secret& ticket) {
  return session() != nullptr && guest.key.value_or(key_) == key_ &&
         session()->spares().redeem(ticket, guest.key.has_value(), guest.wire.socket());
}

std::unique_ptr<io::Socket> RemoteAgent::open(std::uint16_t port, Encryption encrypt, Duration resume,
                                              const target::Caller& caller) {
  return session()->open(port, std::max(encrypt, login_.encrypt), resume, caller);
}

}  // namespace towline::tunnel
