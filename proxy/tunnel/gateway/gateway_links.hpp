#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

// The gateway's data links that no stream has yet, for one login. A link begins as a ticket. When the agent dials with
// that ticket, the gateway answers with a nonce. The link is idle once the agent has claimed it with that nonce.
class GatewayLinks {
 public:
  using Send = std::function<void(const Frame&)>;

  // `at_once` limits how many links of each kind (plain or encrypted) may be ordered but not yet idle.
  GatewayLinks(Send send, std::size_t at_once) : send_(std::move(send)), at_once_(at_once) {}

  // Sends tickets until `count` links of this kind are idle or ordered.
  void order(bool encrypted, std::size_t count, Duration now);
  // If the ticket is valid, takes `socket`, sends a nonce on it and returns true.
  bool redeem(const tls::Secret& ticket, bool encrypted, std::unique_ptr<net::Socket>& socket);
  // Makes the claimed link idle. Discards it and returns false if the nonce is wrong, as when someone else has used the
  // ticket first.
  bool claim(const Claim& claim, Duration now);
  // Takes the newest idle link of this kind, since that is the least likely to be stale.
  std::optional<Link> take_newest(bool encrypted);
  // Drops the links that were not claimed in time, and those that no stream has taken.
  void drop_expired(Duration now, Duration round_trip);
  [[nodiscard]] bool backing_off(Duration now) const {
    return std::ranges::any_of(backoffs_, [now](const Backoff& backoff) { return backoff.due || now < backoff.until; });
  }
  [[nodiscard]] bool has(bool encrypted) const;

  // The agent has dropped this link.
  void on_discard(LinkId id);
  void clear() {
    entries_.clear();
    backoffs_ = {};
  }
  // Frees the entries that discard() has closed. discard() cannot, since it may run in that link's own callback.
  void free_discarded() { discarded_.clear(); }

 private:
  enum class Stage : std::uint8_t { ordered, answered, idle };

  struct Backoff {
    Duration until{0};
    Duration length{0};
    bool due = false;
  };

  struct Entry final : net::SocketCallbacks {
    Entry(GatewayLinks& all, LinkId id, bool encrypted, Duration now)
        : owner(all), link{.id = id, .encrypted = encrypted, .socket = nullptr}, since(now) {}
    void on_ready() override;

    GatewayLinks& owner;
    Link link;
    Stage stage = Stage::ordered;
    tls::Secret secret = tls::random_secret();  // the ticket, and then the nonce
    Duration since;
  };

  void record_failure(const Entry& entry) { backoffs_.at(entry.link.encrypted ? 1 : 0).due = true; }
  // Closes a link, and tells the agent.
  void discard(LinkId id);

  Send send_;
  std::size_t at_once_;
  std::map<LinkId, Entry> entries_;
  std::vector<std::map<LinkId, Entry>::node_type> discarded_;
  LinkId last_id_ = 0;
  std::array<Backoff, 2> backoffs_;  // pauses in ordering after a failure: [0] plain links, [1] encrypted
};

}  // namespace towline::tunnel
