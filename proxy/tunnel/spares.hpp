#pragma once

#include <functional>
#include <map>

#include "proxy/tunnel/lane.hpp"

namespace towline::tunnel {

// The data links of one login that no stream has yet. On the gateway a link goes from a ticket, through a nonce that
// waits for the agent's claim, to being spare; on the agent it is spare from the start.
class Spares {
 public:
  using Send = std::function<void(const Frame&)>;

  explicit Spares(Send send) : send_(std::move(send)) {}

  // For the gateway. It asks for links until `count` of this kind are spare or on their way.
  void order(bool sealed, std::size_t count, Duration now);
  // Takes `socket` if the ticket is good, and then answers on it.
  bool redeem(const tls::Secret& ticket, bool sealed, std::unique_ptr<io::Socket>& socket);
  // False if the link did not get that nonce, as when another has used its ticket first.
  bool claim(const Claim& claim, Duration now);
  // The newest, since it is the least likely to be stale.
  std::optional<Link> take_any(bool sealed);
  // Drops the tickets that have expired, and the links that were spare before `stale_before`.
  void weed(Duration now, Duration stale_before = Duration::min());
  [[nodiscard]] bool resting(Duration now) const { return now < rest_until_; }

  // For the agent.
  void add(Link link, const tls::Secret& nonce);
  // Without a socket, if there is no such link.
  Link take(LinkId id);

  // Drops a link, and tells the other end.
  void discard(LinkId id);
  void take_discard(LinkId id, Duration now);
  void clear() { entries_.clear(); }

 private:
  enum class Stage : std::uint8_t { ordered, answered, spare };

  struct Entry final : io::Observer {
    Entry(Spares& all, Link held) : owner(all), link(std::move(held)) {}
    void on_ready() override;

    Spares& owner;
    Link link;
    Stage stage = Stage::ordered;
    tls::Secret secret{};  // the ticket, and then the nonce
    Duration since{0};
    bool expects_bytes = false;
  };

  Send send_;
  std::map<LinkId, Entry> entries_;
  LinkId last_id_ = 0;
  Duration rest_until_{0};
};

}  // namespace towline::tunnel
