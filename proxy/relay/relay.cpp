#include "proxy/relay/relay.hpp"

#include <algorithm>

#include "proxy/base/memory.hpp"
#include "proxy/relay/summary.hpp"
#include "proxy/target/label.hpp"

namespace towline::route {
namespace {

bool is_routed_by_name(const RoutePorts& ports) {
  return ports.size() > 1 || !ports.front()->route().sni.empty();
}

// Stops the health checks that the new table does not use. Open streams still own their old ports, so those checks
// would keep running.
void stop_checks(const RouteTable& old, const RouteTable& except) {
  std::set<const target::HealthCheck*> kept;
  for (const auto& port : except.ports()) {
    for (const auto& each : port->targets()) kept.insert(each.check.get());
  }
  for (const auto& port : old.ports()) {
    for (const auto& each : port->targets()) {
      if (each.check && !kept.contains(each.check.get())) each.check->stop();
    }
  }
}

}  // namespace

Relay::Relay(SharedState& shared, const RouteTable& table, net::ListenerRegistry& registry,
             std::size_t free_descriptors, event::Task on_stopped)
    : loop_(shared.loop),
      shared_(shared),
      table_(&table),
      on_stopped_(std::move(on_stopped)),
      free_descriptors_(free_descriptors),
      budget_(DescriptorBudget::of(free_descriptors, table.config())),
      resources_(loop_, table.config().splice && net::Pipe::available() ? budget_.pipes : 0, budget_.pump_threads),
      lingering_(resources_, budget_.lingering, [this] { finish_if_empty(); }),
      flows_(loop_, shared.local_addresses, last_id_),
      name_router_(loop_, connections_, [this](NameRouter::Routed routed) { on_routed(std::move(routed)); }),
      listeners_(loop_, registry, flows_, *this),
      drain_timer_(loop_, [this] { abort_streams(); }),
      limit_log_(loop_),
      hold_log_(loop_),
      memory_log_(loop_),
      cap_log_(loop_) {
  memory::keep_reserve();
  shared.on_check_failure = [this](const target::CheckFailure& failure) { on_check_failure(failure); };
}

Result<void> Relay::listen() {
  if (auto opened = listeners_.reconfigure(*table_); !opened) return opened;
  describe(*table_, nullptr);
  apply_limits();
  log::info("{}: {} pump, at most {} connections", listeners_.empty() ? "ready" : "listening",
            resources_.pipes.enabled() ? "splice" : "copy", max_streams_);
  prober_.emplace(loop_, shared_.local_addresses, budget_.probes);
  watch_targets();
  return {};
}

Result<std::size_t> Relay::reconfigure(const RouteTable& table) {
  if (auto opened = listeners_.reconfigure(table); !opened) return std::unexpected(opened.error());
  stop_checks(*table_, table);
  describe(table, std::exchange(table_, &table));
  const auto max_before = max_streams_;
  const auto budget = DescriptorBudget::of(free_descriptors_, table.config());
  budget_.streams = budget.streams;
  budget_.flows = budget.flows;
  const auto excluded_flows = flows_.reconfigure([this](const Flow& flow) { return successor_of(flow); });
  name_router_.reconfigure([this](const net::ListenAddress& at) {
    const auto* listener = listeners_.reached_at(at);
    return listener == nullptr ? nullptr : &listener->ports;
  });
  apply_limits();
  if (max_streams_ != max_before) log::info("now at most {} connections", max_streams_);
  watch_targets();
  const auto excluded_streams = reset_excluded();
  listeners_.resume();
  return excluded_flows + excluded_streams;
}

// Resets the streams whose clients the table no longer admits, and returns their number.
std::size_t Relay::reset_excluded() {
  std::map<const RoutePort*, RoutePorts> heirs;
  std::vector<Stream*> excluded;
  for (const auto& [id, stream] : streams_) {
    if (stream->port().route().agent) continue;
    const auto [entry, added] = heirs.try_emplace(&stream->port());
    if (added) entry->second = table_->heirs_of(stream->port());
    if (excludes(entry->second, stream->peer().address)) excluded.push_back(stream.get());
  }
  for (auto* stream : excluded) stream->abort("its client is no longer admitted");
  return excluded.size();
}

std::shared_ptr<RoutePort> Relay::successor_of(const Flow& flow) const {
  const auto& old = flow.port();
  if (!old.route().agent) {
    const auto* listener = listeners_.reached_at(net::ListenAddress::of(flow.info().client.dialled, true));
    return listener == nullptr ? nullptr : listener->ports.front()->for_port(old.map().listen);
  }
  // A reload cannot change an agent's ports, so it keeps their counters.
  const auto found =
      std::ranges::find(table_->ports(), &old.counters(), [](const auto& port) { return &port->counters(); });
  return found == table_->ports().end() ? nullptr : (*found)->for_port(old.map().listen);
}

// Logs the summary of each route, unless `except` has a route with the same summary.
void Relay::describe(const RouteTable& table, const RouteTable* except) {
  const auto lines_of = [this](const config::RouteConfig& route) {
    std::vector<IpAddress> bound;
    for (const auto& bind : route.binds) {
      if (listeners_.has_any(route.ports.front(), bind.address)) bound.push_back(bind.address);
    }
    return summarise(route, bound, shared_.local_addresses);
  };
  std::set<std::vector<std::string>> known;
  if (except != nullptr) std::ranges::transform(except->config().routes, std::inserter(known, known.end()), lines_of);
  for (const auto& route : table.config().routes) {
    if (const auto lines = lines_of(route); !known.contains(lines)) {
      for (const auto& line : lines) log::info("{}", line);
    }
  }
}

void Relay::apply_limits() {
  const auto& config = table_->config();
  shared_.local_addresses.set_listeners(table_->listeners());
  flows_.set_limits(budget_.flows, config.max_per_client.value_or(default_share(budget_.flows)));
  max_streams_ = std::min(budget_.streams, config.max_connections.value_or(budget_.streams));
  if (config.max_connections > max_streams_) {
    log::warning("max_connections is lowered to {}, which is what the descriptor limit allows; raise that limit",
                 max_streams_);
  }
}

// A target that is put back later should take streams, without anybody having to remember an old `drain`. One
// whose range has only changed goes on draining.
void Relay::forget_removed_drains() {
  for (const auto& old : std::exchange(shared_.draining, {})) {
    if (table_->has_target(old)) {
      shared_.draining.insert(old);
      continue;
    }
    const target::Label drained(old);
    for (const auto& port : table_->ports()) {
      for (const auto* target : port->balancer().targets()) {
        if (target::Label(target->label()).overlaps(drained)) shared_.draining.insert(target->label());
      }
    }
  }
}

void Relay::watch_targets() {
  forget_removed_drains();
  for (const auto& port : table_->ports()) {
    for (const auto& [target, check] : port->targets()) {
      if (check) check->start();
      if (!check && prober_ && port->is_probed() && !target->provider().is_tunnel() &&
          target->state() == target::Target::State::unknown)
        prober_->add(target);
    }
  }
}

void Relay::refresh_health() {
  for (const auto& port : table_->ports()) {
    for (const auto& [target, check] : port->targets()) {
      if (!check && prober_ && port->is_probed() && target->stale()) prober_->add(target);
    }
  }
}

// A port may hold as many clients as there are connections free. However many ports are dead, some stay free for the
// rest.
bool Relay::holds_too_many(const RoutePort& port) const {
  const bool has_others = table_->ports().size() > 1 || table_->ports().front()->map().is_range();
  return has_others && streams_.size() + port.counters().held >= max_streams_;
}

bool Relay::full(const RoutePorts& ports) {
  if (!at_limit()) {
    const auto& port = *ports.front();
    // What is held for one route of a shared port, or for one port of a range, must not stop the others.
    if (ports.size() > 1 || port.map().is_range() || !holds_too_many(port)) return false;
    hold_log_.write(log::Level::warning,
                    fmt::format("port {} holds {} clients, so its further clients will wait; the remaining connections "
                                "are kept for other ports",
                                port.map().text(), port.counters().held));
    return true;
  }
  limit_log_.write(
      log::Level::warning,
      fmt::format("all {} connections are in use, so further clients will wait; raise max_connections or the "
                  "descriptor limit",
                  max_streams_));
  return true;
}

void Relay::on_client(const RoutePorts& ports, std::uint16_t number, net::Listener::Client client) {
  shared_.local_addresses.record_reached_at(client.dialled);
  if (!memory::has_headroom()) {
    memory_log_.write(log::Level::error, "out of memory, so new clients are turned away; raise this process's limit");
    turn_away(std::move(client));
  } else if (is_routed_by_name(ports) && !at_limit() &&
             std::ranges::any_of(ports, [&](const auto& port) { return port->allows(client.peer.address); })) {
    if (under_cap(*ports.front(), client.peer.address)) {
      name_router_.add(ports, number, std::move(client));
    } else {
      turn_away(std::move(client));
    }
  } else {
    admit(ports.front()->for_port(number), std::move(client), {});
  }
}

void Relay::on_routed(NameRouter::Routed routed) {
  if (routed.port) {
    admit(routed.port, std::move(routed.client), routed.received);
  } else {
    turn_away(std::move(routed.client), routed.received);
  }
  listeners_.resume();
}

void Relay::admit(const std::shared_ptr<RoutePort>& port, net::Listener::Client client, std::string_view received) {
  if (at_limit() || !port->admit(client.peer.address) || !under_cap(*port, client.peer.address)) {
    turn_away(std::move(client), received);
    return;
  }
  const target::ClientInfo client_info{.peer = client.peer,
                                       .dialled = {.address = client.dialled, .port = port->map().listen}};
  const bool crowded = holds_too_many(*port);
  auto& stream = start_stream(port, std::move(client), client_info, received);
  if (!crowded) return;
  stream.stop_holding();
  hold_log_.write(log::Level::warning,
                  fmt::format("{} holds {} clients, so its further clients get one try; the remaining connections are "
                              "kept for others",
                              port->counters().name(), port->counters().held));
}

void Relay::turn_away(net::Listener::Client client, std::string_view received) {
  tls::HelloInspector hello;
  hello.scan(received);
  lingering_.add(std::move(client.socket), hello);
}

bool Relay::at_cap(const IpAddress& peer) const {
  const auto cap = table_->config().max_per_client;
  return (cap || !peer.is_private()) && connections_.count(peer) >= cap.value_or(default_share(max_streams_));
}

// Whether `peer` may have another connection. If not, this counts and logs the refusal.
bool Relay::under_cap(RoutePort& port, const IpAddress& peer) {
  if (!at_cap(peer)) return true;
  ++port.counters().over_cap;
  cap_log_.write(log::Level::warning,
                 fmt::format("refused {} on port {}: it has {} connections; to admit more, raise max_per_client",
                             peer.text(), port.map().listen, connections_.count(peer)));
  return false;
}

std::string_view Relay::why_not_serving(const RoutePort& port, const Endpoint& client) const {
  if (state_ != State::running) return "it is stopping";
  if (!memory::has_headroom()) return "it is out of memory";
  if (at_limit()) return "all its connections are in use";
  if (client.port != 0 && at_cap(client.address)) return "that client has all that its max_per_client allows";
  return holds_too_many(port) ? "too many of its clients wait for that target" : "";
}

Stream& Relay::start_stream(std::shared_ptr<RoutePort> port, net::Listener::Client client,
                            target::ClientInfo client_info, std::string_view received) {
  Stream::Callbacks& self = *this;
  client_info.proxy_protocol = client_info.proxy_protocol || port->route().proxy_protocol;
  const auto id = ++last_id_;
  auto owned = std::make_unique<Stream>(self, id, std::move(port), std::move(client),
                                        connections_.take(client_info.peer.address));
  auto& stream = *streams_.emplace_hint(streams_.end(), id, std::move(owned))->second;
  stream.start(client_info, received);
  return stream;
}

void Relay::on_stream_closed(Stream& stream, const Traffic& traffic) {
  ++streams_closed_;
  traffic_ += traffic;
  loop_.deferred_delete(std::move(streams_.extract(stream.id()).mapped()));
  listeners_.resume();
  finish_if_empty();
}

void Relay::on_check_failure(const target::CheckFailure& failure) {
  std::vector<Stream*> affected;
  for (const auto& [id, stream] : streams_) {
    if (stream->uses(failure.candidate)) affected.push_back(stream.get());
  }
  std::set<const Counters*> resetting;  // a port's Counters identify it across reloads
  for (const auto& port : table_->ports()) {
    if (failure.certain && port->route().reset_when_down) resetting.insert(&port->counters());
  }
  const auto cut = std::ranges::count_if(affected, [&](Stream* stream) {
    if ((failure.silent && stream->try_another_target()) || !resetting.contains(&stream->port().counters()))
      return false;
    stream->abort("its target is down");
    return true;
  });
  if (cut > 0) log::warning("reset {} streams of {}, which is down", cut, failure.candidate.text());
}

void Relay::stop() {
  if (state_ != State::running) {
    abort_streams();
    lingering_.close_all();
    return;
  }
  prober_.reset();
  flows_.close_all();
  listeners_.close();
  name_router_.give_up_all();
  state_ = State::draining;
  const auto drain = table_->config().drain;
  if (!streams_.empty()) {
    log::info("stopping: {} open connections have {} to finish; a second signal cuts them", streams_.size(),
              duration_text(drain));
  }
  for (auto* stream : streams()) stream->stop_holding();
  drain_timer_.start(drain);
  finish_if_empty();
}

void Relay::abort_streams() {
  if (!streams_.empty()) log::warning("cutting {} open connections", streams_.size());
  for (auto* stream : streams()) stream->abort("cut at shutdown");
}

void Relay::finish_if_empty() {
  if (state_ != State::draining || !streams_.empty() || !lingering_.empty()) return;
  state_ = State::stopped;
  log::info("stopped: {} connections, {} bytes relayed, {} of them spliced", streams_closed_,
            traffic_.to_target + traffic_.to_client + flows_.traffic().to_target + flows_.traffic().to_client,
            traffic_.spliced);
  on_stopped_();
}

std::vector<Stream*> Relay::streams() const {
  std::vector<Stream*> all;
  all.reserve(streams_.size());
  for (const auto& entry : streams_) all.push_back(entry.second.get());
  return all;
}

}  // namespace towline::route
