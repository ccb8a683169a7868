#include "proxy/route/route_port.hpp"

#include <algorithm>

namespace towline::route {
namespace {

std::vector<target::Target*> targets_of(const std::vector<Member>& members) {
  std::vector<target::Target*> targets;
  targets.reserve(members.size());
  for (const auto& member : members) targets.push_back(member.target.get());
  return targets;
}

}  // namespace

Port::Port(io::Loop& loop, const target::ThisHost& this_host, std::shared_ptr<const config::Route> route,
           const config::PortMap& map, std::vector<Member> members, std::vector<target::Host*> guests,
           std::shared_ptr<Counters> counters)
    : this_host_(this_host),
      route_(std::move(route)),
      map_(map),
      members_(std::move(members)),
      counters_(std::move(counters)),
      pool_(loop, this_host, targets_of(members_)),
      guests_(std::move(guests)),
      refusal_log_(loop),
      unserved_log_(loop) {}

bool Port::admit(const config::IpAddress& peer) {
  const auto& allow = route_->allow;
  if (allow.any || (allow.private_peers && (peer.is_private() || this_host_.on_link(peer))) ||
      std::ranges::any_of(allow.networks, [&](const auto& network) { return network.contains(peer); })) {
    return true;
  }
  for (auto* guest : guests_) {
    if (std::ranges::count(guest->addresses(), peer) > 0) return true;
    if (peer.is_private()) guest->look_again();  // it may be the guest, at a new address
  }
  const auto address = peer.text();
  ++counters_->not_allowed;
  counters_->last_refused = address;
  // A first --allow replaces the default, so the advice has to keep that.
  const auto fix = route_->origin.empty()
                       ? fmt::format("add {}--allow {}", allow.private_peers ? "--allow private " : "", address)
                       : fmt::format(R"(list {}"{}" in `allow` at {})", allow.private_peers ? R"("private" and )" : "",
                                     address, route_->origin);
  refusal_log_.write(log::Level::warning,
                     fmt::format("refused {} on port {}; to admit it, {}", address, map_.listen, fix));
  return false;
}

void Port::note_unserved(const config::Endpoint& peer) {
  if (route_->agent) return;  // the gateway is still holding the client
  std::string why;
  for (const auto* target : pool_.targets()) {
    if (target->source().places().empty()) why = "; " + target->source().trouble();
  }
  unserved_log_.write(
      log::Level::warning,
      fmt::format("gave up on {} on port {}: no answer from {} within {} ({}){}", peer.text(), map_.listen,
                  route_->targets_text(map_), config::duration_text(route_->hold), route_->spell("hold"), why));
}

}  // namespace towline::route
