#include "proxy/route/client_counts.hpp"

#include <algorithm>
#include <array>

namespace towline::route {

ClientCounts::Unit::Unit(const ClientCounts& owner, const IpAddress& peer)
    : counts_(owner.counts_), entry_(counts_->try_emplace(client_of(peer)).first) {
  ++entry_->second;
}

ClientCounts::Unit::~Unit() {
  if (--entry_->second == 0) counts_->erase(entry_);
}

IpAddress ClientCounts::client_of(const IpAddress& peer) {
  if (peer.is_v4() || peer.is_private()) return peer;
  std::array<std::uint8_t, 16> network{};
  std::ranges::copy(peer.bytes().first(8), network.begin());
  return IpAddress::from_bytes(network);
}

std::size_t ClientCounts::count(const IpAddress& peer) const {
  const auto found = counts_->find(client_of(peer));
  return found == counts_->end() ? 0 : found->second;
}

}  // namespace towline::route
