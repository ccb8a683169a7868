#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

// The data links of one login that no stream has yet. On the gateway a link goes from a ticket, through a nonce that
// waits for the agent's claim, to being spare; on the agent it is spare from the start.
class IdleLinks {
 public:
  using Send = std::function<void(const Frame&)>;

  // `at_once` is how many links of a kind may be on their way.
  IdleLinks(Send send, std::size_t at_once) : send_(std::move(send)), at_once_(at_once) {}

  // For the gateway. It asks for links until `count` of this kind are spare or on their way.
  void order(bool encrypted, std::size_t count, Duration now);
  // Takes `socket` if the ticket is good, and then answers on it.
  bool redeem(const tls::Secret& ticket, bool encrypted, std::unique_ptr<net::Socket>& socket);
  // False if the link did not get that nonce, as when another has used its ticket first.
  bool claim(const Claim& claim, Duration now);
  // The newest, since it is the least likely to be stale.
  std::optional<Link> take_any(bool encrypted);
  // Drops the tickets that have expired, and the links that were spare before `stale_before`.
  void drop_expired(Duration now, Duration stale_before = Duration::min());
  // Drops the idle links past `count` that a burst has left, since each takes a descriptor at both ends.
  void trim(bool encrypted, std::size_t count, Duration now);
  [[nodiscard]] bool backing_off(Duration now) const {
    return std::ranges::any_of(backoffs_, [now](const Backoff& backoff) { return backoff.due || now < backoff.until; });
  }
  [[nodiscard]] bool has(bool encrypted) const;

  // For the agent.
  void add(Link link, const tls::Secret& nonce);
  // Without a socket, if there is no such link.
  Link take(LinkId id);

  // Drops a link, and tells the other end.
  void discard(LinkId id);
  void take_discard(LinkId id);
  void clear() {
    entries_.clear();
    backoffs_ = {};
  }

 private:
  enum class Stage : std::uint8_t { ordered, answered, spare };

  struct Backoff {
    Duration until{0};
    Duration length{0};
    bool due = false;
  };

  struct Entry final : net::SocketCallbacks {
    Entry(IdleLinks& all, Link held) : owner(all), link(std::move(held)) {}
    void on_ready() override;

    IdleLinks& owner;
    Link link;
    Stage stage = Stage::ordered;
    tls::Secret secret{};  // the ticket, and then the nonce
    Duration since{0};
    bool expects_bytes = false;
  };

  void record_failure(const Entry& entry) { backoffs_.at(entry.link.encrypted ? 1 : 0).due = !entry.expects_bytes; }

  Send send_;
  std::size_t at_once_;
  std::map<LinkId, Entry> entries_;
  LinkId last_id_ = 0;
  std::array<Backoff, 2> backoffs_;  // from ordering plain links, and sealed ones
};

}  // namespace towline::tunnel
