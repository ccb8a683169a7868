#include "proxy/route/relay.hpp"

#include <algorithm>

#include "proxy/route/summary.hpp"

namespace towline::route {
namespace {

std::size_t count_listeners(const config::Config& config) {
  std::size_t count = 0;
  for (const auto& route : config.routes) count += route.ports.size() * route.binds.size();
  return count;
}

// The streams that are left would keep them going.
void stop_checks(const Table& old, const Table& except) {
  std::set<const target::HealthCheck*> kept;
  for (const auto& port : except.ports()) {
    for (const auto& member : port->members()) kept.insert(member.check.get());
  }
  for (const auto& port : old.ports()) {
    for (const auto& member : port->members()) {
      if (member.check && !kept.contains(member.check.get())) member.check->stop();
    }
  }
}

}  // namespace

Relay::Relay(Commons& commons, const Table& table, std::size_t free_descriptors)
    : loop_(commons.loop),
      commons_(commons),
      table_(&table),
      free_descriptors_(free_descriptors),
      budget_(Budget::of(free_descriptors, count_listeners(table.config()))),
      workspace_(loop_, table.config().splice && io::Pipe::available() ? budget_.pipes : 0),
      farewells_(workspace_, budget_.farewells, [this] { finish_if_empty(); }),
      entrances_(loop_, *this),
      drain_timer_(loop_, [this] { cut_streams(); }),
      limit_log_(loop_),
      cap_log_(loop_) {
  commons.on_fall = [this](const target::Fall& fall) { on_fall(fall); };
}

Result<void> Relay::listen() {
  if (auto opened = entrances_.follow(*table_); !opened) return opened;
  describe(*table_, nullptr);
  take_limits();
  log::info("{}: {} pump, at most {} connections", entrances_.empty() ? "ready" : "listening",
            workspace_.pipes.enabled() ? "splice" : "copy", most_streams_);
  survey_.emplace(loop_, commons_.this_host, budget_.probes);
  watch_targets();
  return {};
}

Result<void> Relay::follow(const Table& table) {
  if (auto opened = entrances_.follow(table); !opened) return opened;
  stop_checks(*table_, table);
  describe(table, std::exchange(table_, &table));
  const auto most_before = most_streams_;
  budget_.streams = Budget::of(free_descriptors_, count_listeners(table.config())).streams;
  take_limits();
  if (most_streams_ != most_before) log::info("now at most {} connections", most_streams_);
  watch_targets();
  entrances_.resume();
  return {};
}

// Logs each route, unless it reads the same in `except`.
void Relay::describe(const Table& table, const Table* except) {
  const auto lines_of = [this](const config::Route& route) {
    std::vector<config::IpAddress> bound;
    for (const auto& bind : route.binds) {
      if (entrances_.has({.address = bind.address, .port = route.ports.front().listen})) bound.push_back(bind.address);
    }
    return summarise(route, bound, commons_.this_host);
  };
  std::set<std::vector<std::string>> known;
  if (except != nullptr) std::ranges::transform(except->config().routes, std::inserter(known, known.end()), lines_of);
  for (const auto& route : table.config().routes) {
    if (const auto lines = lines_of(route); !known.contains(lines)) {
      for (const auto& line : lines) log::info("{}", line);
    }
  }
}

void Relay::take_limits() {
  const auto& config = table_->config();
  commons_.this_host.set_listeners(table_->listeners());
  most_streams_ = std::min(budget_.streams, config.max_connections.value_or(budget_.streams));
  if (config.max_connections > most_streams_) {
    log::warning("max_connections is lowered to {}, which is what the descriptor limit allows; raise that limit",
                 most_streams_);
  }
  per_client_.clear();
  for (const auto& [stream, owned] : streams_) {
    if (config.max_per_client && !stream->port().route().agent) ++per_client_[stream->peer().address];
  }
}

void Relay::watch_targets() {
  for (const auto& port : table_->ports()) {
    for (const auto& [target, check, kind] : port->members()) {
      if (check) check->start();
      if (!check && survey_ && kind != config::Target::Kind::agent && target->state() == target::Target::State::unknown)
        survey_->add(target);
    }
  }
}

void Relay::refresh_health() {
  for (const auto& port : table_->ports()) {
    for (const auto& [target, check, kind] : port->members()) {
      if (!check && survey_ && target->stale()) survey_->add(target);
    }
  }
}

bool Relay::full() {
  if (streams_.size() < most_streams_) return false;
  limit_log_.write(
      log::Level::warning,
      fmt::format("all {} connections are in use, so further clients will wait; raise max_connections or the "
                  "descriptor limit",
                  most_streams_));
  return true;
}

void Relay::on_client(const std::shared_ptr<Port>& port, io::Listener::Client client) {
  commons_.this_host.note_reached_at(client.dialled);
  if (streams_.size() >= most_streams_ || !port->admit(client.peer.address) || !under_cap(*port, client.peer.address)) {
    farewells_.add(std::move(client.socket), {});
    return;
  }
  const target::Caller caller{.peer = client.peer, .dialled = {.address = client.dialled, .port = port->map().listen}};
  start_stream(port, std::move(client), caller);
}

// Counts the client in, if so.
bool Relay::under_cap(Port& port, const config::IpAddress& peer) {
  const auto cap = table_->config().max_per_client;
  if (!cap) return true;
  if (auto& count = per_client_[peer]; count < *cap) {
    ++count;
    return true;
  }
  ++port.counters().over_cap;
  cap_log_.write(log::Level::warning,
                 fmt::format("refused {} on port {}: it has {} connections; to admit more, raise max_per_client",
                             peer.text(), port.map().listen, *cap));
  return false;
}

std::string_view Relay::why_not_serving() const {
  if (state_ != State::running) return "it is stopping";
  return streams_.size() < most_streams_ ? "" : "all its connections are in use";
}

void Relay::start_stream(std::shared_ptr<Port> port, io::Listener::Client client, target::Caller caller) {
  Stream::Owner& self = *this;
  caller.announced = caller.announced || port->route().proxy_protocol;
  auto owned = std::make_unique<Stream>(self, std::move(port), std::move(client));
  auto* stream = owned.get();
  streams_.emplace(stream, std::move(owned));
  stream->start(caller);
}

void Relay::on_stream_closed(Stream& stream, const Traffic& traffic) {
  ++streams_closed_;
  traffic_ += traffic;
  if (const auto count = per_client_.find(stream.peer().address);
      count != per_client_.end() && !stream.port().route().agent && --count->second == 0)
    per_client_.erase(count);
  loop_.dispose(std::move(streams_.extract(&stream).mapped()));
  entrances_.resume();
  finish_if_empty();
}

void Relay::on_fall(const target::Fall& fall) {
  std::vector<Stream*> affected;
  for (const auto& [stream, owned] : streams_) {
    if (stream->uses(fall.candidate)) affected.push_back(stream);
  }
  std::set<const Counters*> resetting;  // they name a port across reloads
  for (const auto& port : table_->ports()) {
    if (fall.certain && port->route().reset_when_down) resetting.insert(&port->counters());
  }
  const auto cut = std::ranges::count_if(affected, [&](Stream* stream) {
    if ((fall.silent && stream->move_on()) || !resetting.contains(&stream->port().counters())) return false;
    stream->cut("its target is down");
    return true;
  });
  if (cut > 0) log::warning("reset {} streams of {}, which is down", cut, fall.candidate.text());
}

void Relay::stop() {
  if (state_ != State::running) {
    cut_streams();
    farewells_.close_all();
    return;
  }
  survey_.reset();
  entrances_.close();
  state_ = State::draining;
  const auto drain = table_->config().drain;
  if (!streams_.empty()) {
    log::info("stopping: {} open connections have {} to finish; a second signal cuts them", streams_.size(),
              config::duration_text(drain));
  }
  for (auto* stream : streams()) stream->stop_holding();
  drain_timer_.start(drain);
  finish_if_empty();
}

void Relay::cut_streams() {
  if (!streams_.empty()) log::warning("cutting {} open connections", streams_.size());
  for (auto* stream : streams()) stream->cut("cut at shutdown");
}

void Relay::finish_if_empty() {
  if (state_ != State::draining || !streams_.empty() || !farewells_.empty()) return;
  state_ = State::stopped;
  log::info("stopped: {} connections, {} bytes relayed, {} of them spliced", streams_closed_,
            traffic_.to_target + traffic_.to_client, traffic_.spliced);
  loop_.stop();
}

std::vector<Stream*> Relay::streams() const {
  std::vector<Stream*> all;
  all.reserve(streams_.size());
  for (const auto& entry : streams_) all.push_back(entry.first);
  return all;
}

}  // namespace towline::route
