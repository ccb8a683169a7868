#include "proxy/target/local_addresses.hpp"

#include <algorithm>

namespace towline::target {
namespace {

constexpr std::chrono::seconds kRefresh{3};
constexpr std::size_t kMostUnlisted = 64;

}  // namespace

ThisHost::ThisHost(io::Loop& loop)
    : interfaces_(io::list_interfaces().value_or(std::vector<io::Interface>())),
      job_(loop),
      timer_(loop, [this] { refresh(); }) {
  timer_.start(kRefresh);
}

void ThisHost::refresh() {
  timer_.start(kRefresh);
  if (job_.running()) return;
  job_.start(io::list_interfaces, [this](std::optional<std::vector<io::Interface>> found) {
    if (!found) return;
    interfaces_ = std::move(*found);
    unlisted_.clear();
  });
}

void ThisHost::set_gateway_listeners(const void* agent, std::set<config::Endpoint> listeners) {
  gateway_listeners_.erase(agent);
  if (!listeners.empty()) gateway_listeners_.emplace(agent, std::move(listeners));
}

void ThisHost::note_reached_at(const config::IpAddress& address) {
  if (unlisted_.size() < kMostUnlisted && !owns(address)) unlisted_.push_back(address);
}

bool ThisHost::owns(const config::IpAddress& address) const {
  if (address.is_loopback() || std::ranges::count(unlisted_, address) > 0) return true;
  return std::ranges::any_of(interfaces_, [&](const io::Interface& link) {
    // Linux answers for the whole IPv4 prefix of an address on the loopback interface.
    return link.network.address == address || (link.loopback && address.is_v4() && link.network.contains(address));
  });
}

bool ThisHost::leads_back(const config::Endpoint& to) const {
  const auto among = [&](const std::set<config::Endpoint>& listeners) {
    return listeners.contains(to) ||
           (listeners.contains({.address = to.address.wildcard(), .port = to.port}) && owns(to.address));
  };
  return among(listeners_) ||
         std::ranges::any_of(gateway_listeners_, [&](const auto& entry) { return among(entry.second); });
}

bool ThisHost::on_link(const config::IpAddress& peer) const {
  // A prefix of zero, which some VPN adapters report, would put the whole Internet on the link.
  return std::ranges::any_of(
      interfaces_, [&](const io::Interface& link) { return link.network.bits > 0 && link.network.contains(peer); });
}

std::vector<config::IpAddress> ThisHost::reachable_at(const config::IpAddress& bound) const {
  if (bound.is_loopback()) return {};
  if (!bound.is_any()) return {bound};
  std::vector<config::IpAddress> addresses;
  for (const auto& link : interfaces_) {
    const auto& address = link.network.address;
    if (link.running && !link.loopback && !address.is_link_local() && address.is_v4() == bound.is_v4()) {
      addresses.push_back(address);
    }
  }
  return addresses;
}

}  // namespace towline::target
