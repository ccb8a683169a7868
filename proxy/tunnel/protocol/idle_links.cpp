#include "proxy/tunnel/protocol/idle_links.hpp"

#include <algorithm>
#include <ranges>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kMaxAtAgent = 1024;

}  // namespace

void IdleLinks::order(bool encrypted, std::size_t count, Duration now) {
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
    if (entry.stage != Stage::spare) ++under_way;
  }
  for (; have < count && under_way < at_once_; ++have, ++under_way) {
    const auto id = ++last_id_;
    auto& entry =
        entries_.try_emplace(id, *this, Link{.id = id, .encrypted = encrypted, .socket = nullptr}).first->second;
    entry.secret = tls::random_secret();
    entry.since = now;
    send_(Ticket{.link = id, .value = entry.secret, .encrypted = encrypted});
  }
}

bool IdleLinks::redeem(const tls::Secret& ticket, bool encrypted, std::unique_ptr<net::Socket>& socket) {
  for (auto& [id, entry] : entries_) {
    if (entry.stage != Stage::ordered || entry.link.encrypted != encrypted ||
        !tls::constant_time_equal(tls::view(entry.secret), tls::view(ticket)))
      continue;
    entry.stage = Stage::answered;
    entry.secret = tls::random_secret();
    entry.link.socket = std::move(socket);
    entry.link.socket->set_callbacks(entry);
    const auto answer = Preamble{.kind = Preamble::data, .value = entry.secret}.encode();
    if (entry.link.socket->write(answer).bytes != answer.size()) discard(id);  // a new socket has room
    return true;
  }
  return false;
}

bool IdleLinks::claim(const Claim& claim, Duration now) {
  const auto found = entries_.find(claim.link);
  if (found == entries_.end() || found->second.stage == Stage::spare) return true;
  auto& entry = found->second;
  if (entry.stage != Stage::answered || !tls::constant_time_equal(tls::view(entry.secret), tls::view(claim.nonce))) {
    record_failure(entry);
    discard(claim.link);
    return false;
  }
  entry.stage = Stage::spare;
  entry.since = now;
  return true;
}

bool IdleLinks::has(bool encrypted) const {
  return std::ranges::any_of(entries_, [encrypted](const auto& e) {
    return e.second.stage == Stage::spare && e.second.link.encrypted == encrypted;
  });
}

std::optional<Link> IdleLinks::take_any(bool encrypted) {
  for (const auto& [id, entry] : std::views::reverse(entries_)) {
    if (entry.stage == Stage::spare && entry.link.encrypted == encrypted) return take(id);
  }
  return std::nullopt;
}

void IdleLinks::drop_expired(Duration now, Duration stale_before) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto& [id, entry] = *next++;
    if (entry.since < stale_before || (entry.stage != Stage::spare && now - entry.since > timers::kHandshake))
      discard(id);
  }
}

void IdleLinks::trim(bool encrypted, std::size_t count, Duration now) {
  std::vector<LinkId> idle;
  for (const auto& [id, entry] : std::views::reverse(entries_)) {
    if (entry.stage == Stage::spare && entry.link.encrypted == encrypted && now - entry.since > timers::kStaleIdleLink)
      idle.push_back(id);
  }
  for (; idle.size() > count; idle.pop_back()) discard(idle.back());
}

void IdleLinks::add(Link link, const tls::Secret& nonce) {
  const auto id = link.id;
  if (entries_.size() >= kMaxAtAgent || entries_.contains(id)) return;
  auto& entry = entries_.try_emplace(id, *this, std::move(link)).first->second;
  entry.stage = Stage::spare;
  entry.expects_bytes = true;  // they can overtake the frame that says whose they are
  entry.link.socket->set_callbacks(entry);
  send_(Claim{.link = id, .nonce = nonce});
}

Link IdleLinks::take(LinkId id) {
  auto node = entries_.extract(id);
  return node ? std::move(node.mapped().link) : Link{.id = id, .encrypted = false, .socket = nullptr};
}

void IdleLinks::take_discard(LinkId id) {
  if (const auto node = entries_.extract(id)) record_failure(node.mapped());
}

void IdleLinks::discard(LinkId id) {
  entries_.erase(id);
  send_(Discard{.link = id});
}

void IdleLinks::Entry::on_ready() {
  char byte = 0;
  if (link.socket->error() || (!expects_bytes && link.socket->read({&byte, 1}).status != net::IoResult::blocked)) {
    owner.record_failure(*this);
    owner.discard(link.id);
  }
}

}  // namespace towline::tunnel
