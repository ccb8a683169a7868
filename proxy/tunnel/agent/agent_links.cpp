#include "proxy/tunnel/agent/agent_links.hpp"

namespace towline::tunnel {

void AgentLinks::add(Link link, const tls::Secret& nonce) {
  static constexpr std::size_t kMaxIdleLinks = 1024;
  const auto id = link.id;
  if (entries_.size() >= kMaxIdleLinks || entries_.contains(id)) return;
  auto& entry = entries_.try_emplace(id, *this, std::move(link)).first->second;
  entry.link.socket->set_callbacks(entry);
  send_(Claim{.link = id, .nonce = nonce});
}

Link AgentLinks::take(LinkId id) {
  auto node = entries_.extract(id);
  return node ? std::move(node.mapped().link) : Link{.id = id, .encrypted = false, .socket = nullptr};
}

void AgentLinks::discard(LinkId id) {
  if (auto node = entries_.extract(id)) discarded_.emplace_back(std::move(node)).mapped().link.socket.reset();
  send_(Discard{.link = id});
}

}  // namespace towline::tunnel
