#include "proxy/route/route_port.hpp"

#include <algorithm>

namespace towline::route {
namespace {

std::vector<target::Target*> targets_of(const std::vector<PortTarget>& targets) {
  std::vector<target::Target*> pointers;
  pointers.reserve(targets.size());
  for (const auto& each : targets) pointers.push_back(each.target.get());
  return pointers;
}

}  // namespace

RoutePort::RoutePort(event::Loop& loop, const target::LocalAddresses& local_addresses,
                     std::shared_ptr<const config::RouteConfig> route, const config::PortMap& map,
                     std::vector<PortTarget> targets, std::vector<discovery::Resolver*> guests,
                     std::shared_ptr<Counters> counters)
    : local_addresses_(local_addresses),
      route_(std::move(route)),
      map_(map),
      targets_(std::move(targets)),
      counters_(std::move(counters)),
      balancer_(loop, local_addresses, targets_of(targets_)),
      guests_(std::move(guests)),
      refusal_log_(loop),
      unserved_log_(loop) {}

bool RoutePort::admit(const IpAddress& peer) {
  const auto& allow = route_->allow;
  if (allow.any || (allow.private_peers && (peer.is_private() || local_addresses_.on_link(peer))) ||
      std::ranges::any_of(allow.networks, [&](const auto& network) { return network.contains(peer); })) {
    return true;
  }
  for (auto* guest : guests_) {
    if (std::ranges::count(guest->addresses(), peer) > 0) return true;
    if (peer.is_private()) guest->refresh();  // it may be the guest, at a new address
  }
  const auto address = peer.text();
  ++counters_->not_allowed;
  counters_->last_refused = address;
  // Any --allow replaces the default, so the advice repeats "private" if that is in effect.
  const auto fix = route_->origin.empty()
                       ? fmt::format("add {}--allow {}", allow.private_peers ? "--allow private " : "", address)
                       : fmt::format(R"(list {}"{}" in `allow` at {})", allow.private_peers ? R"("private" and )" : "",
                                     address, route_->origin);
  refusal_log_.write(log::Level::warning,
                     fmt::format("refused {} on port {}; to admit it, {}", address, map_.listen, fix));
  return false;
}

void RoutePort::record_unserved(const Endpoint& peer) {
  if (route_->agent) return;  // the gateway is still holding the client
  std::string why;
  for (const auto* target : balancer_.targets()) {
    if (target->provider().destinations().empty()) why = "; " + target->provider().last_error();
    if (target->draining()) why = fmt::format("; {} is draining", target->label());
  }
  unserved_log_.write(log::Level::warning, fmt::format("gave up on {} on port {}: no answer from {} within {} ({}){}",
                                                       peer.text(), map_.listen, route_->targets_text(map_),
                                                       duration_text(route_->hold), route_->option_name("hold"), why));
}

}  // namespace towline::route
