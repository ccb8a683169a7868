#pragma once

#include <functional>
#include <map>

#include "proxy/tunnel/protocol/tunnel_stream.hpp"

namespace towline::tunnel {

// The agent's data links, of one login, that the gateway has not yet given to a stream.
class AgentLinks {
 public:
  using Send = std::function<void(const Frame&)>;

  explicit AgentLinks(Send send) : send_(std::move(send)) {}

  // Keeps a link that has just been dialled, and claims it with the nonce that the gateway sent on it.
  void add(Link link, const tls::Secret& nonce);
  // Removes and returns an idle link. The result has no socket if there is no such link.
  Link take(LinkId id);
  // Closes a link, if there is one with that id, and tells the gateway.
  void discard(LinkId id);
  void clear() { entries_.clear(); }
  // Frees the entries that discard() has closed. discard() cannot, since it may run in that link's own callback.
  void free_discarded() { discarded_.clear(); }

 private:
  struct Entry final : net::SocketCallbacks {
    Entry(AgentLinks& all, Link held) : owner(all), link(std::move(held)) {}
    // Checks for errors but does not read: a stream's bytes can arrive before the Status that assigns this link to it.
    void on_ready() override {
      if (link.socket->error()) owner.discard(link.id);
    }

    AgentLinks& owner;
    Link link;
  };

  Send send_;
  std::map<LinkId, Entry> entries_;
  std::vector<std::map<LinkId, Entry>::node_type> discarded_;
};

}  // namespace towline::tunnel
