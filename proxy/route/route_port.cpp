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
                     std::shared_ptr<const config::RouteConfig> route, const config::PortMap& map, Ingress ingress,
                     std::vector<PortTarget> targets, std::vector<discovery::Resolver*> guests,
                     std::shared_ptr<Counters> counters)
    : loop_(loop),
      local_addresses_(local_addresses),
      route_(std::move(route)),
      key_{.route = counters->route, .listen = counters->listen, .map = map, .ingress = ingress, .targets = {}},
      holds_for_closed_(route_->holds_for_closed(map)),
      targets_(std::move(targets)),
      counters_(std::move(counters)),
      balancer_(loop, local_addresses, targets_of(targets_)),
      guests_(std::move(guests)),
      logs_(std::make_shared<Logs>(loop)) {
  for (const auto& each : targets_) key_.targets.emplace_back(each.target->label());
}

std::shared_ptr<RoutePort> RoutePort::for_port(std::uint16_t port) {
  if (!map().is_range()) return shared_from_this();
  auto& member = members_[port];
  if (member) return member;
  std::vector<PortTarget> targets;
  targets.reserve(targets_.size());
  for (const auto& each : targets_)
    targets.push_back(
        {.target = each.target->for_offset(static_cast<std::uint16_t>(port - map().listen)), .check = nullptr});
  member = std::make_shared<RoutePort>(loop_, local_addresses_, route_, map().only(port), key_.ingress,
                                       std::move(targets), guests_, counters_);
  member->logs_ = logs_;
  member->holds_for_closed_ = holds_for_closed_;
  return member;
}

bool RoutePort::is_up(std::size_t index) const {
  return targets_[index].target->state() == target::Target::State::up ||
         std::ranges::any_of(members_, [index](const auto& entry) {
           return entry.second->targets_[index].target->state() == target::Target::State::up;
         });
}

bool RoutePort::allows(const IpAddress& peer) const {
  if (is_tunnel()) return true;
  const auto& allow = route_->allow;
  return allow.any || (allow.private_peers && peer.is_private()) || (allow.on_link && local_addresses_.on_link(peer)) ||
         std::ranges::any_of(allow.networks, [&](const auto& network) { return network.contains(peer); }) ||
         std::ranges::any_of(guests_,
                             [&](const auto* guest) { return std::ranges::count(guest->addresses(), peer) > 0; });
}

bool RoutePort::admit(const IpAddress& peer, std::size_t count) {
  if (allows(peer)) return true;
  for (auto* guest : guests_) {
    if (peer.is_private()) guest->refresh();  // it may be the guest, at a new address
  }
  const auto address = peer.text();
  counters_->not_allowed += count;
  counters_->last_refused = address;
  logs_->refusal.write(
      log::Level::warning,
      fmt::format("refused {} on port {}; to admit it, {}{}", address, map().text(), route_->how_to_admit(address),
                  local_addresses_.on_link(peer) ? "; `on-link` stands for all of this host's subnets" : ""));
  return false;
}

void RoutePort::record_unserved(const Endpoint& peer) {
  if (is_tunnel()) return;  // the gateway is still holding the client
  std::string why;
  for (const auto* target : balancer_.targets()) {
    if (target->provider().destinations().empty()) why = "; " + target->provider().last_error();
    if (target->draining()) why = fmt::format("; {} is draining", target->label());
  }
  const auto hold = route_->option_name("hold");
  const auto waited = holds_for_closed_ || !balancer_.has_present()
                          ? fmt::format("within {} ({})", duration_text(route_->hold), hold)
                          : fmt::format("(to wait for a closed port of a range, give {})", hold);
  logs_->unserved.write(log::Level::warning,
                        fmt::format("gave up on {} on port {}: no answer from {} {}{}", peer.text(), map().listen,
                                    route_->targets_text(map()), waited, why));
}

bool excludes(const RoutePorts& ports, const IpAddress& peer) {
  return !ports.empty() && std::ranges::none_of(ports, [&](const auto& port) { return port->allows(peer); });
}

}  // namespace towline::route
