// The part of Relay that passes its streams from one program to the next in an upgrade.
#include <algorithm>
#include <ranges>

#include "proxy/relay/relay.hpp"
#include "proxy/target/label.hpp"

namespace towline::route {
namespace {

// The provider of a target that the configuration no longer has. It names the destinations of open streams, and offers
// none to new ones.
class RemovedProvider final : public target::Provider {
 public:
  explicit RemovedProvider(std::string text) : text_(std::move(text)) {}

  [[nodiscard]] const std::vector<target::Destination>& destinations() const override { return none_; }
  [[nodiscard]] std::string last_error() const override { return "it has been removed"; }
  [[nodiscard]] bool pending() const override { return true; }  // so that its failures are not logged
  target::DialResult connect(const target::Destination& /*destination*/, std::uint16_t /*port*/,
                             const target::ClientInfo& /*client_info*/) override {
    return std::unexpected(target::DialError(last_error()));
  }
  [[nodiscard]] std::string describe(const target::Destination& destination, std::uint16_t port) const override {
    const auto* address = std::get_if<IpAddress>(&destination);
    return address != nullptr ? host_and_port(address->text(), port) : text_;
  }

 private:
  std::string text_;
  std::vector<target::Destination> none_;
};

SavedPort save_port(const RoutePort& port) {
  SavedPort saved{.counters = port.counters(),
                  .listen = port.map().listen,
                  .is_agents = port.route().agent.has_value(),
                  .idle_timeout = port.route().idle_timeout,
                  .targets = {},
                  .udp = port.map().is_udp(),
                  .allow_given = port.route().allow_given};
  for (const auto& each : port.targets()) saved.targets.push_back(each.target->save());
  return saved;
}

std::shared_ptr<RoutePort> find_port(const RouteTable& table, const Counters& counters) {
  const auto found = std::ranges::find_if(table.ports(), [&](const auto& port) {
    return port->counters().listen == counters.listen && port->counters().route == counters.route;
  });
  return found == table.ports().end() ? nullptr : *found;
}

// The port that goes on with the old one's streams. Its labels may have changed, or have passed to another route.
std::shared_ptr<RoutePort> find_successor(const RouteTable& table, const SavedPort& old) {
  const auto continues = [&](const std::shared_ptr<RoutePort>& port) {
    return port->map().contains(old.listen, old.udp) && port->route().agent.has_value() == old.is_agents &&
           std::ranges::any_of(port->targets(), [&](const PortTarget& each) {
             return std::ranges::any_of(old.targets, [&](const target::SavedTarget& saved) {
               return target::Label(saved.label).overlaps(target::Label(each.target->label()));
             });
           });
  };
  auto labelled = find_port(table, old.counters);
  if (!labelled || !continues(labelled)) {
    const auto found = std::ranges::find_if(table.ports(), continues);
    if (found != table.ports().end()) labelled = *found;
  }
  return labelled && labelled->map().contains(old.listen, old.udp) ? labelled->for_port(old.listen) : nullptr;
}

// Gives each restored stream a RoutePort that has the stream's target: the table's, or else one made for it.
class RestoredPorts {
 public:
  RestoredPorts(SharedState& shared, const RouteTable& table, const std::vector<SavedPort>& saved)
      : shared_(shared), table_(table), saved_(saved) {}

  std::shared_ptr<RoutePort> port_for(const SavedStream& stream) {
    auto& port = ports_[{stream.port, stream.chosen.label}];
    if (!port) port = make(saved_.at(stream.port), stream.chosen);
    return port;
  }

  // Whether the user has shut the stream's client out. A default that is stricter in this program cuts nothing.
  bool is_excluded(const SavedStream& stream) {
    const auto& old = saved_.at(stream.port);
    if (old.is_agents) return false;
    const auto port = port_for(stream);
    const auto [entry, added] = heirs_.try_emplace(port.get());
    auto& heirs = entry->second;
    if (added) heirs = table_.heirs_of(*port);
    return excludes(heirs, stream.peer.address) &&
           (old.allow_given || std::ranges::any_of(heirs, [](const auto& heir) { return heir->route().allow_given; }));
  }

 private:
  std::shared_ptr<RoutePort> make(const SavedPort& saved, const target::SavedCandidate& chosen) {
    auto current = find_successor(table_, saved);
    if (current && (chosen.label.empty() || current->balancer().find(chosen).target != nullptr)) return current;
    auto route = current ? current->route() : config::RouteConfig();
    route.idle_timeout = saved.idle_timeout;
    if (saved.is_agents) route.agent.emplace();
    auto targets = current ? current->targets() : std::vector<PortTarget>();
    if (!chosen.label.empty()) {
      const target::Target::Options options{.label = chosen.label, .port = chosen.port, .draining = &shared_.draining};
      targets.push_back({.target = std::make_shared<target::Target>(
                             shared_.loop, std::make_shared<RemovedProvider>(chosen.label), options),
                         .check = nullptr});
    }
    auto counters = shared_.counters.get({.route = saved.counters.route, .listen = saved.counters.listen},
                                         [&] { return std::make_shared<Counters>(saved.counters); });
    return std::make_shared<RoutePort>(shared_.loop, shared_.local_addresses,
                                       std::make_shared<const config::RouteConfig>(std::move(route)),
                                       config::PortMap{.listen = saved.listen, .target = std::nullopt},
                                       std::move(targets), std::vector<discovery::Resolver*>(), std::move(counters));
  }

  SharedState& shared_;
  const RouteTable& table_;
  const std::vector<SavedPort>& saved_;
  std::map<std::pair<std::uint32_t, std::string>, std::shared_ptr<RoutePort>> ports_;
  std::map<const RoutePort*, RoutePorts> heirs_;
};

}  // namespace

std::optional<std::size_t> Relay::prepare_to_save() {
  std::size_t total = 0;
  for (const auto& [id, stream] : streams_) {
    const auto bytes = stream->prepare_to_save();
    if (!bytes) return std::nullopt;
    total += *bytes;
  }
  return total;
}

SavedRelay Relay::save(std::vector<net::SavedSocket>& sockets,
                       std::vector<net::SavedDatagramSocket>& udp_sockets) const {
  SavedRelay saved;
  saved.last_id = last_id_;
  saved.closed_streams = streams_closed_;
  saved.closed_traffic = traffic_;
  saved.pipe_shortages = resources_.pipes.shortages();
  saved.draining = {shared_.draining.begin(), shared_.draining.end()};
  std::map<const RoutePort*, std::uint32_t> indexes;
  const auto index_of = [&](const RoutePort& port) {
    const auto [entry, added] = indexes.emplace(&port, saved.ports.size());
    if (added) saved.ports.push_back(save_port(port));
    return entry->second;
  };
  for (const auto& port : table_->ports()) index_of(*port);
  saved.streams.reserve(streams_.size());
  sockets.reserve(2 * streams_.size());
  for (const auto& [id, stream] : streams_) {
    auto& record = saved.streams.emplace_back();
    record.port = index_of(stream->port());
    if (!stream->save(record, sockets)) saved.lost_streams.push_back(id);
  }
  saved.lingering = lingering_.save(sockets);
  saved.unrouted = name_router_.save(sockets);
  saved.flows = flows_.save(index_of, udp_sockets);
  for (const auto* host : table_->hosts()) saved.names.push_back(host->save());
  return saved;
}

void Relay::restore_state(const SavedRelay& saved) {
  last_id_ = saved.last_id;
  streams_closed_ = saved.closed_streams;
  traffic_ = saved.closed_traffic;
  flows_.restore_totals(saved.flows);
  resources_.pipes.set_shortages(saved.pipe_shortages);
  shared_.draining = {saved.draining.begin(), saved.draining.end()};
  for (auto* host : table_->hosts()) {
    for (const auto& name : saved.names) host->restore(name);
  }
  // Backwards, so that the ports of the old table, which come first, overrule those that only old streams still had.
  for (const auto& old : std::views::reverse(saved.ports)) {
    const auto port = find_port(*table_, old.counters);
    if (!port) continue;
    port->counters() = old.counters;
    for (const auto& each : port->targets()) {
      const auto found = std::ranges::find(old.targets, each.target->label(), &target::SavedTarget::label);
      if (found != old.targets.end()) each.target->restore(*found, each.check != nullptr);
    }
  }
}

std::size_t Relay::restore_streams(const SavedRelay& saved, net::RestoredSockets& sockets) {
  RestoredPorts ports(shared_, *table_, saved.ports);
  Stream::Callbacks& self = *this;
  std::size_t carried = 0;
  for (const auto& record : saved.streams) {
    if (record.port >= saved.ports.size() || record.client == 0 ||
        (!record.connecting && (record.target == 0 || record.chosen.label.empty())) || streams_.contains(record.id))
      continue;
    auto port = ports.port_for(record);
    if (port->targets().empty()) continue;  // it was held for a port that has gone
    net::Listener::Client client{.socket = sockets.take(record.client), .peer = record.peer, .dialled = {}};
    auto owned = std::make_unique<Stream>(self, record.id, std::move(port), std::move(client),
                                          connections_.take(record.client_address.address));
    auto& stream = *streams_.emplace_hint(streams_.end(), record.id, std::move(owned))->second;
    const bool whole = stream.restore(record, sockets) && !std::ranges::binary_search(saved.lost_streams, record.id);
    if (ports.is_excluded(record) && streams_.contains(record.id)) {
      stream.abort("its client is no longer admitted");
    } else if (whole) {
      ++carried;
    }
  }
  for (const auto& [client, hello] : saved.lingering) {
    if (client != 0) lingering_.add(sockets.take(client), hello);
  }
  for (const auto& [client, peer, dialled, received] : saved.unrouted) {
    net::Listener::Client waiting{.socket = sockets.take(client), .peer = peer, .dialled = dialled.address};
    const auto* listener = listeners_.reached_at(net::ListenAddress::of(dialled, false));
    if (!waiting.socket || listener == nullptr) continue;
    name_router_.add(listener->ports, dialled.port, std::move(waiting), received);
  }
  restore_flows(saved, sockets);
  return carried;
}

void Relay::restore_flows(const SavedRelay& saved, net::RestoredSockets& sockets) {
  for (const auto& record : saved.flows.open) {
    if (record.port >= saved.ports.size()) continue;
    const auto& old = saved.ports[record.port];
    const auto& client = record.info.client;
    const auto* listener =
        old.is_agents ? nullptr : listeners_.reached_at(net::ListenAddress::of(client.dialled, true));
    Flow::Ends ends;
    if (old.is_agents) {
      ends.port = find_successor(*table_, old);
      ends.client = sockets.take_channel(record.client);
    } else if (listener != nullptr) {
      ends.port = listener->ports.front()->for_port(client.dialled.port);
      ends.client = listener->datagrams->make_channel({.remote = client.peer, .local = client.dialled.address});
    }
    if (!ends.port) continue;
    ends.chosen = ends.port->balancer().find(record.chosen);
    ends.target = sockets.take_channel(record.target);
    flows_.restore(record, std::move(ends));
  }
  flows_.reconfigure([this](const Flow& flow) { return successor_of(flow); });  // applies a changed `allow`
}

}  // namespace towline::route
