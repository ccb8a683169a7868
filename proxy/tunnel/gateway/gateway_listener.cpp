#include "proxy/tunnel/gateway/gateway_listener.hpp"

#include <algorithm>

#include "proxy/route/relay.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

using Kind = io::Error::Kind;

constexpr int kVisitorsPerTurn = 16;
constexpr char kTlsHandshake = 22;

}  // namespace

Lobby::Lobby(io::Loop& loop, const tls::Identity& identity, std::size_t capacity, Owner& owner)
    : loop_(loop),
      identity_(identity),
      capacity_(capacity),
      owner_(owner),
      expiry_(loop, [this] { expire(); }),
      reopen_(loop,
              [this] {
                for (auto& door : doors_) door.listener->yield();
              }),
      stranger_log_(loop, 4),
      version_log_(loop) {}

Result<std::vector<config::Endpoint>> Lobby::listen(const config::Listen& gateway) {
  std::vector<config::Endpoint> bound;
  for (const auto& bind : gateway.binds) {
    auto& door = doors_.emplace_back(*this);
    auto listener = route::open_listener(loop_, bind, gateway.port, false, door, gateway.spelling, gateway.spelling);
    if (listener && *listener) {
      door.listener = std::move(*listener);
      bound.push_back({.address = bind.address, .port = gateway.port});
      continue;
    }
    doors_.pop_back();
    if (!listener) return std::unexpected(listener.error());
  }
  return bound;
}

void Lobby::accept(Door& door) {
  for (int count = 0; count < kVisitorsPerTurn; ++count) {
    auto client = door.listener->accept();
    if (!client) {
      if (client.error().kind() == Kind::would_block) return;
      stranger_log_.write(log::Level::warning, fmt::format("cannot accept agents for now: {}", client.error().text()));
      reopen_.start(timers::kAfterFailedLink);
      return;
    }
    if (visitors_.size() >= capacity_) make_room();
    ++crowds_[client->peer.address];
    auto& visitor = visitors_.emplace_back(
        *this, Guest{.wire = Wire(std::move(client->socket)), .peer = client->peer, .key = std::nullopt},
        loop_.now() + timers::kHandshake);
    visitor.guest.wire.socket()->observe(visitor);
    if (!expiry_.running()) expiry_.start(timers::kHandshake);
    advance(visitor);
  }
  door.listener->yield();
}

// Of the address with the most connections, a silent one; of those, the oldest.
void Lobby::make_room() {
  const auto suspicion = [this](const Visitor& v) { return std::pair(crowds_.at(v.guest.peer.address), !v.spoke); };
  turn_away(*std::ranges::max_element(visitors_, {}, suspicion), "too many connections have not said who they are");
}

// False unless the visitor can go on.
bool Lobby::sniff(Visitor& visitor) {
  auto& wire = visitor.guest.wire;
  char first = 0;
  const auto result = wire.socket()->read({&first, 1});
  if (result.status == io::Transfer::ended || result.status == io::Transfer::failed) leave(visitor);  // a port check
  if (result.status != io::Transfer::moved) return false;
  visitor.spoke = true;
  if (first != kTlsHandshake) {
    wire = Wire(std::move(wire.socket()), {first});
    return true;
  }
  auto tls = std::make_unique<tls::TlsSocket>(identity_, tls::TlsSocket::Role::server, std::move(wire.socket()),
                                              std::string{first});
  tls->observe(visitor);
  visitor.tls = tls.get();
  wire = Wire(std::move(tls));
  return true;
}

void Lobby::advance(Visitor& visitor) {
  if (!visitor.spoke && !sniff(visitor)) return;
  auto& wire = visitor.guest.wire;
  if (!visitor.greeted) {
    const auto received = wire.read_preamble();
    if (!received) turn_away(visitor, received.error());
    if (const auto preamble = received.value_or(std::nullopt)) greet(visitor, *preamble);
    return;
  }
  const auto received = wire.read_frame();
  const auto frame = received.value_or(Frame());
  if (!frame) return;
  if (const auto* login = std::get_if<Login>(&*frame)) {
    owner_.on_login(leave(visitor), *login);
  } else {
    turn_away(visitor, received ? "it did not log in" : received.error());
  }
}

void Lobby::greet(Visitor& visitor, const Preamble& preamble) {
  auto& guest = visitor.guest;
  if (visitor.tls != nullptr) guest.key = visitor.tls->peer();
  const bool control = preamble.kind == Preamble::control && guest.key;
  if (control) guest.wire.send(Preamble{}.encode());
  if (preamble.version != kVersion) {
    version_log_.write(log::Level::warning, fmt::format("refused {}: it speaks version {} of the tunnel protocol, and "
                                                        "this gateway version {}; upgrade the older towline",
                                                        guest.peer.text(), preamble.version, kVersion));
    // With its login unread, a close would be a reset, which could destroy the answer.
    std::ignore = guest.wire.read_frame();
    leave(visitor).wire.hang_up();
  } else if (control) {
    visitor.greeted = true;
    advance(visitor);
  } else if (preamble.kind == Preamble::data && (visitor.tls == nullptr || guest.key)) {
    owner_.on_data_link(leave(visitor), preamble.value);
  } else {
    turn_away(visitor, "it has no key");
  }
}

void Lobby::turn_away(Visitor& visitor, std::string_view reason) {
  stranger_log_.write(log::Level::info,
                      fmt::format("refused {} on the gateway's port: {}", leave(visitor).peer.text(), reason));
}

Lobby::Guest Lobby::leave(Visitor& visitor) {
  auto guest = std::move(visitor.guest);
  guest.wire.socket()->ignore();
  if (--crowds_.at(guest.peer.address) == 0) crowds_.erase(guest.peer.address);
  visitors_.remove_if([&](const Visitor& other) { return &other == &visitor; });
  return guest;
}

void Lobby::expire() {
  while (!visitors_.empty() && visitors_.front().deadline <= loop_.now())
    turn_away(visitors_.front(), "it did not say in time who it is");
  if (!visitors_.empty()) expiry_.start(visitors_.front().deadline - loop_.now());
}

}  // namespace towline::tunnel
