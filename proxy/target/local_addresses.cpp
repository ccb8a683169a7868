#include "proxy/target/local_addresses.hpp"

#include <algorithm>

namespace towline::target {
namespace {

constexpr std::chrono::seconds kRefresh{3};
constexpr std::size_t kMaxUnlisted = 64;

}  // namespace

LocalAddresses::LocalAddresses(event::Loop& loop)
    : interfaces_(net::list_interfaces().value_or(std::vector<net::Interface>())),
      work_(loop),
      timer_(loop, [this] { refresh(); }) {
  timer_.start(kRefresh);
}

void LocalAddresses::refresh() {
  timer_.start(kRefresh);
  if (work_.running()) return;
  work_.start(net::list_interfaces, [this](std::optional<std::vector<net::Interface>> found) {
    if (!found) return;
    interfaces_ = std::move(*found);
    unlisted_.clear();
  });
}

void LocalAddresses::set_gateway_listeners(const void* agent, Listeners listeners) {
  gateway_listeners_.erase(agent);
  if (!listeners.empty()) gateway_listeners_.emplace(agent, std::move(listeners));
}

void LocalAddresses::record_reached_at(const IpAddress& address) {
  if (unlisted_.size() < kMaxUnlisted && !owns(address)) unlisted_.push_back(address);
}

bool LocalAddresses::owns(const IpAddress& address) const {
  if (address.is_loopback() || std::ranges::count(unlisted_, address) > 0) return true;
  return std::ranges::any_of(interfaces_, [&](const net::Interface& link) {
    // Linux answers for the whole IPv4 prefix of an address on the loopback interface.
    return link.network.address == address || (link.loopback && address.is_v4() && link.network.contains(address));
  });
}

bool LocalAddresses::is_own_listener(const Endpoint& to, bool udp) const {
  const auto at = net::ListenAddress::of(to, udp);
  const auto among = [&](const Listeners& listeners) {
    return listeners.contains(at) || (listeners.contains(at.wildcard()) && owns(to.address));
  };
  return among(listeners_) ||
         std::ranges::any_of(gateway_listeners_, [&](const auto& entry) { return among(entry.second); });
}

bool LocalAddresses::on_link(const IpAddress& peer) const {
  // A prefix of zero, which some VPN adapters report, would put the whole Internet on the link.
  return std::ranges::any_of(
      interfaces_, [&](const net::Interface& link) { return link.network.bits > 0 && link.network.contains(peer); });
}

std::vector<IpAddress> LocalAddresses::reachable_at(const IpAddress& bound) const {
  if (bound.is_loopback()) return {};
  if (!bound.is_any()) return {bound};
  std::vector<IpAddress> addresses;
  for (const auto& link : interfaces_) {
    const auto& address = link.network.address;
    if (link.running && !link.loopback && !address.is_link_local() && address.is_v4() == bound.is_v4()) {
      addresses.push_back(address);
    }
  }
  return addresses;
}

}  // namespace towline::target
