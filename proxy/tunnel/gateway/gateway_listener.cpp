#include "proxy/tunnel/gateway/gateway_listener.hpp"

#include <algorithm>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

GatewayListener::GatewayListener(event::Loop& loop, const tls::Identity& identity, std::size_t capacity,
                                 OnLogin on_login, OnDataLink on_data_link)
    : loop_(loop),
      identity_(identity),
      capacity_(capacity),
      on_login_(std::move(on_login)),
      on_data_link_(std::move(on_data_link)),
      expiry_(loop, [this] { expire(); }),
      reject_log_(loop, 4),
      version_log_(loop) {}

Result<std::string> GatewayListener::listen(route::ListenerRegistry& registry, const config::ListenConfig& gateway) {
  static constexpr int kLinksPerIteration = 16;
  const auto on_error = [this](Error error) {
    reject_log_.write(log::Level::warning, fmt::format("cannot accept agents for now: {}", error.text()));
  };
  auto opened =
      registry.open_all(gateway, {.batch = kLinksPerIteration,
                                  .pause_after_error = timers::kAfterFailedLink,
                                  .on_client = [this](net::Listener::Client client) { on_client(std::move(client)); },
                                  .on_error = on_error});
  if (!opened) return std::unexpected(opened.error());
  acceptors_ = std::move(*opened);
  return route::endpoints_text(acceptors_);
}

void GatewayListener::on_client(net::Listener::Client client) {
  if (pending_.size() >= capacity_) evict_one();
  ++pending_per_address_[client.peer.address];
  auto& pending = pending_.emplace_back(
      *this, AcceptedLink{.framed = FramedLink(std::move(client.socket)), .peer = client.peer, .key = std::nullopt},
      loop_.now() + timers::kHandshake);
  pending.link.framed.socket()->set_callbacks(pending);
  if (!expiry_.running()) expiry_.start(timers::kHandshake);
  advance(pending);
}

// Closes one pending link of the address that has the most. Prefers a link that has sent nothing, and then the oldest.
void GatewayListener::evict_one() {
  const auto suspicion = [this](const PendingLink& v) {
    return std::pair(pending_per_address_.at(v.link.peer.address), v.awaiting == Awaiting::first_byte);
  };
  reject(*std::ranges::max_element(pending_, {}, suspicion), "too many connections have not said who they are");
}

// Reads the first byte, and wraps the socket in TLS if that byte starts a handshake. Returns false if no byte has
// arrived yet or the connection has ended.
bool GatewayListener::detect_tls(PendingLink& pending) {
  static constexpr char kTlsHandshake = 22;
  auto& framed = pending.link.framed;
  char first = 0;
  const auto result = framed.socket()->read({&first, 1});
  if (result.status == net::IoResult::ended || result.status == net::IoResult::failed)
    release(pending);  // probably a port probe, so it is not logged
  if (result.status != net::IoResult::moved) return false;
  pending.awaiting = Awaiting::preamble;
  if (first != kTlsHandshake) {
    framed = FramedLink(std::move(framed.socket()), {first});
    return true;
  }
  auto tls = std::make_unique<tls::TlsSocket>(identity_, tls::TlsSocket::Role::server, std::move(framed.socket()),
                                              std::string{first});
  tls->set_callbacks(pending);
  pending.tls = tls.get();
  framed = FramedLink(std::move(tls));
  return true;
}

void GatewayListener::advance(PendingLink& pending) {
  if (pending.awaiting == Awaiting::first_byte && !detect_tls(pending)) return;
  auto& framed = pending.link.framed;
  if (pending.awaiting == Awaiting::preamble) {
    const auto received = framed.read_preamble();
    if (!received) reject(pending, received.error());
    if (const auto preamble = received.value_or(std::nullopt)) on_preamble(pending, *preamble);
    return;
  }
  const auto received = framed.read_frame();
  const auto frame = received.value_or(Frame());
  if (!frame) return;
  if (const auto* login = std::get_if<Login>(&*frame)) {
    on_login_(release(pending), *login);
  } else {
    reject(pending, received ? "it did not log in" : received.error());
  }
}

void GatewayListener::on_preamble(PendingLink& pending, const Preamble& preamble) {
  auto& link = pending.link;
  if (pending.tls != nullptr) link.key = pending.tls->peer();
  const bool control = preamble.kind == Preamble::control && link.key;
  if (control) link.framed.send(Preamble{}.encode());
  if (preamble.version != kVersion) {
    version_log_.write(log::Level::warning, fmt::format("refused {}: it speaks version {} of the tunnel protocol, and "
                                                        "this gateway version {}; upgrade the older towline",
                                                        link.peer.text(), preamble.version, kVersion));
    // Read the Login first: closing with unread bytes sends a reset, which could discard our preamble.
    std::ignore = link.framed.read_frame();
    release(pending).framed.close_gracefully();
  } else if (control) {
    pending.awaiting = Awaiting::login;
    advance(pending);
  } else if (preamble.kind == Preamble::data && (pending.tls == nullptr || link.key)) {
    on_data_link_(release(pending), preamble.value);
  } else {
    reject(pending, "it has no key");
  }
}

void GatewayListener::reject(PendingLink& pending, std::string_view reason) {
  reject_log_.write(log::Level::info,
                    fmt::format("refused {} on the gateway's port: {}", release(pending).peer.text(), reason));
}

AcceptedLink GatewayListener::release(PendingLink& pending) {
  auto link = std::move(pending.link);
  link.framed.socket()->clear_callbacks();
  if (--pending_per_address_.at(link.peer.address) == 0) pending_per_address_.erase(link.peer.address);
  loop_.deferred_delete(pending_, pending);
  return link;
}

void GatewayListener::expire() {
  while (!pending_.empty() && pending_.front().deadline <= loop_.now())
    reject(pending_.front(), "it did not say in time who it is");
  if (!pending_.empty()) expiry_.start(pending_.front().deadline - loop_.now());
}

}  // namespace towline::tunnel
