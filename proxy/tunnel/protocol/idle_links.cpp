#include "proxy/tunnel/protocol/idle_links.hpp"

#include <algorithm>
#include <ranges>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kMostAtAgent = 1024;

}  // namespace

void Spares::order(bool sealed, std::size_t count, Duration now) {
  auto& rest = rests_.at(sealed ? 1 : 0);
  if (std::exchange(rest.due, false) && now >= rest.until) {
    const bool again = now < rest.until + timers::kLongestRetry && rest.length > Duration{0};
    rest.length = again ? std::min(2 * rest.length, timers::kLongestRetry) : timers::kAfterFailedLink;
    rest.until = now + rest.length;
  }
  if (now < rest.until) return;
  std::size_t have = 0;
  std::size_t under_way = 0;
  for (const auto& [id, entry] : entries_) {
    if (entry.link.sealed != sealed) continue;
    ++have;
    if (entry.stage != Stage::spare) ++under_way;
  }
  for (; have < count && under_way < at_once_; ++have, ++under_way) {
    const auto id = ++last_id_;
    auto& entry = entries_.try_emplace(id, *this, Link{.id = id, .sealed = sealed, .socket = nullptr}).first->second;
    entry.secret = tls::random_secret();
    entry.since = now;
    send_(Ticket{.link = id, .value = entry.secret, .sealed = sealed});
  }
}

bool Spares::redeem(const tls::Secret& ticket, bool sealed, std::unique_ptr<io::Socket>& socket) {
  for (auto& [id, entry] : entries_) {
    if (entry.stage != Stage::ordered || entry.link.sealed != sealed ||
        !tls::same_secret(tls::view(entry.secret), tls::view(ticket)))
      continue;
    entry.stage = Stage::answered;
    entry.secret = tls::random_secret();
    entry.link.socket = std::move(socket);
    entry.link.socket->observe(entry);
    const auto answer = Preamble{.kind = Preamble::data, .value = entry.secret}.encode();
    if (entry.link.socket->write(answer).bytes != answer.size()) discard(id);  // a new socket has room
    return true;
  }
  return false;
}

bool Spares::claim(const Claim& claim, Duration now) {
  const auto found = entries_.find(claim.link);
  if (found == entries_.end() || found->second.stage == Stage::spare) return true;
  auto& entry = found->second;
  if (entry.stage != Stage::answered || !tls::same_secret(tls::view(entry.secret), tls::view(claim.nonce))) {
    note_failure(entry);
    discard(claim.link);
    return false;
  }
  entry.stage = Stage::spare;
  entry.since = now;
  return true;
}

bool Spares::has(bool sealed) const {
  return std::ranges::any_of(
      entries_, [sealed](const auto& e) { return e.second.stage == Stage::spare && e.second.link.sealed == sealed; });
}

std::optional<Link> Spares::take_any(bool sealed) {
  for (const auto& [id, entry] : std::views::reverse(entries_)) {
    if (entry.stage == Stage::spare && entry.link.sealed == sealed) return take(id);
  }
  return std::nullopt;
}

void Spares::weed(Duration now, Duration stale_before) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto& [id, entry] = *next++;
    if (entry.since < stale_before || (entry.stage != Stage::spare && now - entry.since > timers::kHandshake))
      discard(id);
  }
}

void Spares::trim(bool sealed, std::size_t count, Duration now) {
  std::vector<LinkId> idle;
  for (const auto& [id, entry] : std::views::reverse(entries_)) {
    if (entry.stage == Stage::spare && entry.link.sealed == sealed && now - entry.since > timers::kStaleSpare)
      idle.push_back(id);
  }
  for (; idle.size() > count; idle.pop_back()) discard(idle.back());
}

void Spares::add(Link link, const tls::Secret& nonce) {
  const auto id = link.id;
  if (entries_.size() >= kMostAtAgent || entries_.contains(id)) return;
  auto& entry = entries_.try_emplace(id, *this, std::move(link)).first->second;
  entry.stage = Stage::spare;
  entry.expects_bytes = true;  // they can overtake the frame that says whose they are
  entry.link.socket->observe(entry);
  send_(Claim{.link = id, .nonce = nonce});
}

Link Spares::take(LinkId id) {
  auto node = entries_.extract(id);
  return node ? std::move(node.mapped().link) : Link{.id = id, .sealed = false, .socket = nullptr};
}

void Spares::take_discard(LinkId id) {
  if (const auto node = entries_.extract(id)) note_failure(node.mapped());
}

void Spares::discard(LinkId id) {
  entries_.erase(id);
  send_(Discard{.link = id});
}

void Spares::Entry::on_ready() {
  char byte = 0;
  if (link.socket->error() || (!expects_bytes && link.socket->read({&byte, 1}).status != io::Transfer::blocked)) {
    owner.note_failure(*this);
    owner.discard(link.id);
  }
}

}  // namespace towline::tunnel
