#include "proxy/admin/snapshot.hpp"

#include <algorithm>

namespace towline::admin {
namespace {

TargetState state_of_target(const route::RoutePort& port, std::size_t index) {
  const auto& entry = port.targets()[index];
  const auto& target = *entry.target;
  const auto& provider = target.provider();
  TargetState state{.label = target.label(),
                    .check = port.route().health_for(port.map()).text(),
                    .last_error = target.last_error(),
                    .draining = target.draining()};
  if (provider.destinations().empty()) {
    state.health = Health::down;
    state.last_error = provider.last_error();
  } else if (port.is_up(index)) {
    state.health = Health::up;
  } else if (target.state() == target::Target::State::down) {
    state.health = Health::down;
  }
  // Only a client's datagram can show that a UDP target is back, so its refusals must not keep clients away.
  state.untried = (state.health == Health::unknown && !entry.check && !port.is_probed()) ||
                  (port.map().is_udp() && !provider.destinations().empty());
  if (state.health == Health::down && target.unused()) state.health = Health::unused;
  return state;
}

std::string hop_to(const route::RoutePort& port, const route::PortTarget& entry) {
  if (!entry.target->provider().is_tunnel()) return port.is_tunnel() ? "agent -> target" : "relay -> target";
  return entry.target->provider().destinations().empty() ? "gateway -> agent" : "agent -> target";
}

void report_target(Snapshot& snapshot, const route::RoutePort& port, const route::PortTarget& entry,
                   const TargetState& state) {
  auto faults = entry.target->partial_faults();
  if (state.health == Health::down || state.health == Health::unused)
    faults = {fmt::format("{}: {}", entry.target->label(), state.last_error)};
  for (auto& fault : faults) snapshot.broken.push_back({.hop = hop_to(port, entry), .detail = std::move(fault)});
  if (!entry.check && !port.is_probed()) return;
  if (state.health == Health::unknown || (state.health == Health::up && !entry.check && entry.target->stale()))
    snapshot.dialling = true;
}

// Lists the failing targets in `broken`, and sets `why_not_ready` and `dialling`. A port whose targets are all unused
// is skipped, unless no port has a target that is up.
void find_broken_targets(Snapshot& snapshot, const route::RouteTable& table) {
  const auto is_up = [](const PortState& port) {
    return std::ranges::any_of(port.targets, [](const TargetState& target) {
      return (target.health == Health::up || target.untried) && !target.draining && !target.removed;
    });
  };
  const bool any_up = std::ranges::any_of(snapshot.ports, is_up);
  if (!any_up) snapshot.why_not_ready = "no target answers";
  std::set<const target::Target*> named;
  for (std::size_t i = 0; i < table.ports().size(); ++i) {
    const auto& port = *table.ports()[i];
    const auto& state = snapshot.ports[i];
    const bool unused =
        std::ranges::all_of(port.targets(), [](const route::PortTarget& entry) { return entry.target->unused(); });
    if (unused && any_up) continue;
    if (any_up && !is_up(state)) snapshot.why_not_ready = fmt::format("no target of {} answers", state.counters.name());
    if (std::ranges::all_of(port.targets(), [](const route::PortTarget& entry) { return entry.target->draining(); })) {
      snapshot.why_not_ready = fmt::format("every target of {} is draining", state.counters.name());
      snapshot.broken.push_back({.hop = hop_to(port, port.targets().front()), .detail = snapshot.why_not_ready});
    }
    for (std::size_t k = 0; k < port.targets().size(); ++k) {
      const auto& entry = port.targets()[k];
      // A target that is out for maintenance is expected to be down.
      if (!entry.target->draining() && named.insert(entry.target.get()).second)
        report_target(snapshot, port, entry, state.targets[k]);
    }
  }
}

// The entry of a stream's target. If the port no longer has that target, one is added.
TargetState& state_for(PortState& port, const target::Target& target) {
  const auto found = std::ranges::find(port.targets, target.label(), &TargetState::label);
  if (found != port.targets.end()) return *found;
  return port.targets.emplace_back(
      TargetState{.label = target.label(), .check = "off", .last_error = "", .removed = true});
}

void count_streams(Snapshot& snapshot, const relay::Relay& relay) {
  std::map<const route::Counters*, std::size_t> indexes;
  for (const auto& port : relay.table().ports()) {
    indexes.emplace(&port->counters(), snapshot.ports.size());
    auto& state = snapshot.ports.emplace_back();
    state.counters = port->counters();
    state.udp = port->map().is_udp();
    for (std::size_t i = 0; i < port->targets().size(); ++i) state.targets.push_back(state_of_target(*port, i));
  }
  const auto count = [&](const route::RoutePort& port, const target::Candidate* chosen) -> PortState& {
    const auto [place, added] = indexes.emplace(&port.counters(), snapshot.ports.size());
    if (added) snapshot.ports.push_back({.counters = port.counters(), .removed = true, .targets = {}});
    auto& state = snapshot.ports[place->second];
    ++state.open;
    if (chosen != nullptr) ++state_for(state, *chosen->target).streams;
    return state;
  };
  snapshot.closed_streams = relay.streams().closed() + relay.flows().closed();
  snapshot.traffic = relay.streams().traffic();
  snapshot.traffic += relay.flows().traffic();
  for (const auto& [id, flow] : relay.flows().listed()) count(flow->port(), &flow->chosen());
  for (const auto& [id, stream] : relay.streams().open()) {
    const auto traffic = stream.traffic();
    count(stream.port(), stream.chosen()).counters.traffic += traffic;
    snapshot.traffic += traffic;
  }
  if (relay.admission().in_use() >= relay.admission().limit())
    snapshot.broken.push_back(
        {.hop = "client -> relay",
         .detail = fmt::format("all {} connections are in use; raise max_connections", relay.admission().in_use())});
}

}  // namespace

void Snapshot::collect(const relay::Relay* relay, std::vector<tunnel::PeerState> tunnels) {
  peers = std::move(tunnels);
  if (relay == nullptr) {
    broken.push_back({.hop = "client -> relay", .detail = why_not_ready});
    return;
  }
  why_not_ready.clear();
  max_streams = relay->admission().limit();
  pipe_shortages = relay->pipes().shortages();
  count_streams(*this, *relay);
  find_broken_targets(*this, relay->table());
  for (const auto& peer : peers) {
    if (!peer.is_gateway || peer.connected) continue;
    broken.push_back(
        {.hop = "agent -> gateway",
         .detail = fmt::format("{}: {}", peer.name, peer.last_error.empty() ? "not connected" : peer.last_error)});
    why_not_ready = fmt::format("the gateway {} is not connected", peer.name);
  }
  if (!relay->running()) why_not_ready = "it is stopping";
}

}  // namespace towline::admin
