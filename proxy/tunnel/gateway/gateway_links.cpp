#include "proxy/tunnel/gateway/gateway_links.hpp"

#include <ranges>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

void GatewayLinks::order(bool encrypted, std::size_t count, Duration now) {
  auto& backoff = backoffs_.at(encrypted ? 1 : 0);
  if (std::exchange(backoff.due, false) && now >= backoff.until) {
    const bool again = now < backoff.until + timers::kMaxRetry && backoff.length > Duration{0};
    backoff.length = again ? std::min(2 * backoff.length, timers::kMaxRetry) : timers::kAfterFailedLink;
    backoff.until = now + backoff.length;
  }
  if (now < backoff.until) return;
  std::size_t have = 0;
  std::size_t under_way = 0;
  for (const auto& [id, entry] : entries_) {
    if (entry.link.encrypted != encrypted) continue;
    ++have;
    if (entry.stage != Stage::idle) ++under_way;
  }
  for (; have < count && under_way < at_once_; ++have, ++under_way) {
    const auto id = ++last_id_;
    const auto& entry = entries_.try_emplace(id, *this, id, encrypted, now).first->second;
    send_(Ticket{.link = id, .value = entry.secret, .encrypted = encrypted});
  }
}

bool GatewayLinks::redeem(const tls::Secret& ticket, bool encrypted, std::unique_ptr<net::Socket>& socket) {
  for (auto& [id, entry] : entries_) {
    if (entry.stage != Stage::ordered || entry.link.encrypted != encrypted ||
        !tls::constant_time_equal(tls::view(entry.secret), tls::view(ticket)))
      continue;
    entry.stage = Stage::answered;
    entry.secret = tls::random_secret();
    entry.link.socket = std::move(socket);
    entry.link.socket->set_callbacks(entry);
    const auto answer = Preamble{.kind = Preamble::data, .value = entry.secret}.encode();
    if (entry.link.socket->write(answer).bytes != answer.size()) discard(id);  // a new socket takes it whole
    return true;
  }
  return false;
}

bool GatewayLinks::claim(const Claim& claim, Duration now) {
  const auto found = entries_.find(claim.link);
  if (found == entries_.end() || found->second.stage == Stage::idle) return true;
  auto& entry = found->second;
  if (entry.stage != Stage::answered || !tls::constant_time_equal(tls::view(entry.secret), tls::view(claim.nonce))) {
    record_failure(entry);
    discard(claim.link);
    return false;
  }
  entry.stage = Stage::idle;
  entry.since = now;
  return true;
}

bool GatewayLinks::has(bool encrypted) const {
  return std::ranges::any_of(entries_, [encrypted](const auto& e) {
    return e.second.stage == Stage::idle && e.second.link.encrypted == encrypted;
  });
}

std::optional<Link> GatewayLinks::take_newest(bool encrypted) {
  for (const auto& [id, entry] : std::views::reverse(entries_)) {
    if (entry.stage == Stage::idle && entry.link.encrypted == encrypted)
      return std::move(entries_.extract(id).mapped().link);
  }
  return std::nullopt;
}

void GatewayLinks::drop_expired(Duration now, Duration round_trip) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto& [id, entry] = *next++;
    const auto patience = entry.stage == Stage::idle ? timers::kUnusedLink : timers::kHandshake + (4 * round_trip);
    if (now - entry.since > patience) discard(id);
  }
}

void GatewayLinks::on_discard(LinkId id) {
  if (const auto node = entries_.extract(id)) record_failure(node.mapped());
}

void GatewayLinks::discard(LinkId id) {
  discarded_.emplace_back(entries_.extract(id)).mapped().link.socket.reset();
  send_(Discard{.link = id});
}

void GatewayLinks::Entry::on_ready() {
  char byte = 0;
  if (link.socket->error() || link.socket->read({&byte, 1}).status != net::IoResult::blocked) {
    owner.record_failure(*this);
    owner.discard(link.id);
  }
}

}  // namespace towline::tunnel
