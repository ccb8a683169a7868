#include "proxy/route/relay.hpp"

#include <algorithm>

#include "proxy/route/summary.hpp"

namespace towline::route {
namespace {

using Kind = io::Error::Kind;

constexpr int kAcceptsPerTurn = 32;
constexpr int kAcceptsAtClose = 4096;
constexpr std::chrono::milliseconds kPauseAfterError{100};

std::size_t count_listeners(const config::Config& config) {
  std::size_t count = 0;
  for (const auto& route : config.routes) count += route.ports.size() * route.binds.size();
  return count;
}

}  // namespace

Problem listen_problem(const config::Endpoint& at, io::Error error, const std::string& bind, const std::string& ports) {
  auto fix = io::Listener::advice(error, at, bind);
  if (error.kind() == Kind::no_such_address || error.kind() == Kind::no_family) {
    fix = fmt::format(
        "This host does not have that address. Give {} one that it has, or leave it out to listen on all.", bind);
  } else if (error.kind() == Kind::exhausted) {
    fix = "Raise this process's limit on descriptors, or expose fewer ports.";
  } else if (fix.empty()) {
    fix = bind == ports ? fmt::format("Check {}.", bind) : fmt::format("Check {} and {}.", bind, ports);
  }
  return {.what = fmt::format("cannot listen on {}: {}", at.text(), error.text()), .fix = fix};
}

Relay::Relay(io::Loop& loop, const config::Config& config, Table& table, std::size_t free_descriptors)
    : loop_(loop),
      config_(config),
      table_(table),
      budget_(Budget::of(free_descriptors, count_listeners(config))),
      most_streams_(std::min(budget_.streams, config.max_connections.value_or(budget_.streams))),
      workspace_(loop, config.splice && io::Pipe::available() ? budget_.pipes : 0),
      farewells_(workspace_, budget_.farewells, [this] { finish_if_empty(); }),
      resume_timer_(loop, [this] { resume(); }),
      drain_timer_(loop, [this] { cut_streams(); }),
      limit_log_(loop) {}

Result<void> Relay::listen() {
  std::map<const config::Route*, std::vector<config::IpAddress>> bound;
  for (auto& port : table_.ports()) {
    auto& addresses = bound[&port.route()];
    addresses.clear();
    for (const auto& bind : port.route().binds) {
      const auto opened = open(port, bind);
      if (!opened) return std::unexpected(opened.error());
      if (*opened) addresses.push_back(bind.address);
    }
  }
  for (const auto& route : config_.routes) {
    for (const auto& line : summarise(route, bound[&route], table_.this_host())) log::info("{}", line);
  }
  if (config_.max_connections > most_streams_) {
    log::warning("max_connections is lowered to {}, which is what the descriptor limit allows; raise that limit",
                 most_streams_);
  }
  log::info("{}: {} pump, at most {} connections", entrances_.empty() ? "ready" : "listening",
            workspace_.pipes.enabled() ? "splice" : "copy", most_streams_);
  survey_.emplace(loop_, table_.this_host(), budget_.probes);
  for (auto& target : table_.targets()) survey_->add(target);
  return {};
}

// False for an optional address that this host cannot have.
Result<bool> Relay::open(Port& port, const config::Bind& bind) {
  const config::Endpoint at{.address = bind.address, .port = port.map().listen};
  auto& entrance = entrances_.emplace_back(*this, port);
  auto listener = io::Listener::open(loop_, at, port.route().reuse_port, entrance);
  if (listener) {
    entrance.listener = std::move(*listener);
    return true;
  }
  entrances_.pop_back();
  const auto kind = listener.error().kind();
  if (bind.optional && (kind == Kind::no_family || kind == Kind::no_such_address)) return false;
  return std::unexpected(listen_problem(at, listener.error(), port.route().spell("bind"), port.route().spell("ports")));
}

void Relay::accept(Entrance& entrance) {
  for (int count = 0; count < kAcceptsPerTurn; ++count) {
    if (streams_.size() >= most_streams_) {
      limit_log_.write(
          log::Level::warning,
          fmt::format("all {} connections are in use, so further clients will wait; raise max_connections or the "
                      "descriptor limit",
                      most_streams_));
      pause(entrance);
      return;
    }
    auto client = entrance.listener->accept();
    if (client) {
      serve(entrance.port, std::move(*client));
      continue;
    }
    if (client.error().kind() == Kind::would_block) return;
    limit_log_.write(log::Level::warning, fmt::format("cannot accept on port {} for now: {}; new clients wait",
                                                      entrance.port.map().listen, client.error().text()));
    pause(entrance);
    resume_timer_.start(kPauseAfterError);
    return;
  }
  entrance.listener->yield();
}

void Relay::serve(Port& port, io::Listener::Client client) {
  table_.this_host().note_reached_at(client.dialled);
  if (!port.admit(client.peer.address)) {
    farewells_.add(std::move(client.socket), {});
    return;
  }
  start_stream(port, std::move(client));
}

std::string_view Relay::why_not_serving() const {
  if (state_ != State::running) return "it is stopping";
  return streams_.size() < most_streams_ ? "" : "all its connections are in use";
}

void Relay::start_stream(Port& port, io::Listener::Client client) {
  Stream::Owner& self = *this;
  auto owned = std::make_unique<Stream>(self, port, std::move(client));
  auto* stream = owned.get();
  streams_.emplace(stream, std::move(owned));
  stream->start();
}

void Relay::pause(Entrance& entrance) {
  if (!std::exchange(entrance.paused, true)) paused_.push_back(&entrance);
}

void Relay::resume() {
  // The port that went first goes last next time, so that a busy one cannot take every free place.
  if (paused_.size() > 1) std::ranges::rotate(paused_, paused_.begin() + 1);
  for (auto* entrance : std::exchange(paused_, {})) {
    entrance->paused = false;
    entrance->listener->yield();
  }
}

void Relay::on_stream_closed(Stream& stream, const Traffic& traffic) {
  ++streams_closed_;
  traffic_.to_target += traffic.to_target;
  traffic_.to_client += traffic.to_client;
  traffic_.spliced += traffic.spliced;
  loop_.dispose(std::move(streams_.extract(&stream).mapped()));
  resume();
  finish_if_empty();
}

void Relay::stop() {
  if (state_ != State::running) {
    cut_streams();
    farewells_.close_all();
    return;
  }
  survey_.reset();
  close_entrances();
  state_ = State::draining;
  if (!streams_.empty()) {
    log::info("stopping: {} open connections have {} to finish; a second signal cuts them", streams_.size(),
              config::duration_text(config_.drain));
  }
  for (auto* stream : streams()) stream->stop_holding();
  drain_timer_.start(config_.drain);
  finish_if_empty();
}

void Relay::close_entrances() {
  paused_.clear();
  for (; !entrances_.empty(); entrances_.pop_front()) {
    // Closing a listener resets the clients in its queue.
    auto& entrance = entrances_.front();
    for (int count = 0; count < kAcceptsAtClose; ++count) {
      auto client = entrance.listener->accept();
      if (!client) break;
      if (streams_.size() < most_streams_) {
        serve(entrance.port, std::move(*client));
      } else {
        farewells_.add(std::move(client->socket), {});
      }
    }
  }
}

void Relay::cut_streams() {
  if (!streams_.empty()) log::warning("cutting {} open connections", streams_.size());
  for (auto* stream : streams()) stream->cut();
}

void Relay::finish_if_empty() {
  if (state_ != State::draining || !streams_.empty() || !farewells_.empty()) return;
  state_ = State::stopped;
  log::info("stopped: {} connections, {} bytes relayed, {} of them spliced", streams_closed_,
            traffic_.to_target + traffic_.to_client, traffic_.spliced);
  loop_.stop();
}

// A copy, since closing a stream changes the map.
std::vector<Stream*> Relay::streams() const {
  std::vector<Stream*> all;
  all.reserve(streams_.size());
  for (const auto& entry : streams_) all.push_back(entry.first);
  return all;
}

}  // namespace towline::route
