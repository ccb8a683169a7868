#include "proxy/server/server.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/os/process.hpp"

namespace towline::server {
namespace {

constexpr std::chrono::seconds kRetryListening{1};
constexpr std::chrono::milliseconds kFlushPoll{5};
constexpr const char* kWaitingForWsl = "waiting for WSL";
constexpr const char* kNotListening = "it does not listen yet";

int inherited_admin_socket(upgrade::Inheritance* inheritance) {
  if (inheritance == nullptr) return -1;
  const auto& descriptor = inheritance->handover.admin_socket;
  return descriptor ? inheritance->descriptors.take(*descriptor) : -1;
}

std::optional<admin::Readiness> missing_guest(const route::RouteTable& table) {
  using enum admin::Readiness::State;
  for (const auto* guest : table.guests()) {
    if (guest->fatal()) return {{.state = failed, .reason = guest->last_error()}};
    if (guest->awaits_first_answer()) return {{.state = starting, .reason = "WSL has not answered yet"}};
    if (!guest->ever_found()) return {{.state = retrying, .reason = guest->last_error()}};
  }
  return std::nullopt;
}

}  // namespace

Server::Server(route::SharedState& shared, std::unique_ptr<route::RouteTable> table, TunnelManager& tunnels,
               Options options, std::unique_ptr<upgrade::Inheritance> inheritance)
    : loop_(shared.loop),
      shared_(shared),
      table_(std::move(table)),
      tunnels_(tunnels),
      options_(std::move(options)),
      inheritance_(std::move(inheritance)),
      started_(loop_.now()),
      listeners_(loop_),
      timer_(loop_, [this] { on_timer(); }),
      keep_awake_(loop_, [this] { return relay_ && !(relay_->streams().open().empty() && relay_->flows().empty()); }),
      reloader_(shared, table_->shared_config(), options_.file, options_.load,
                [this](std::unique_ptr<route::RouteTable>& fresh) { return adopt(fresh); }),
      upgrader_(loop_, listeners_, options_.arguments, options_.file, *this),
      signals_(
          loop_,
          [this](event::Stop how) {
            if (!task_ || !task_->handles(how)) stop();
          },
          [this] { reloader_.request([](const auto& /*logged*/) {}); },
          [this] { upgrader_.request({}, false, [](const Problem& /*logged*/) {}); }),
      admin_(
          loop_, [this] { return info(); }, [this](bool refresh) { return take_snapshot(refresh); }, commands(),
          inherited_admin_socket(inheritance_.get())) {}

std::expected<void, Server::Failure> Server::run() {
  keep_awake_.set_enabled(table_->config().keep_awake);
  table_->start_searches([this, upgraded = inheritance_ != nullptr](const Problem& found) {
    upgraded ? on_problem_with_streams_open(found) : on_problem(found);
  });
  // After an upgrade, streams are waiting.
  if (inheritance_ || !table_->has_searches()) {
    on_timer();
  } else {
    timer_.start(route::kResolveTimeout);  // in case a reload replaces this table
    table_->call_when_resolved([this] {
      if (state_ == State::resolving) try_listening();
    });
  }
  loop_.run();
  while (state_ != State::stopped && upgrader_.ready()) {
    upgrader_.hand_over(signals_);
    loop_.run();
  }
  if (failure_) return std::unexpected(*failure_);
  return {};
}

void Server::on_timer() {
  switch (state_) {
    case State::resolving:
    case State::waiting:
      try_listening();
      break;
    case State::flushing:
      if (tunnels_.streams() > 0 && loop_.now() < flush_until_) {
        timer_.start(kFlushPoll);
        break;
      }
      close();
      stopping_ ? stop_listening() : try_listening();
      break;
    case State::listening:
    case State::draining:
    case State::stopped:
      break;
  }
}

void Server::try_listening() {
  state_ = State::waiting;
  timer_.start(kRetryListening);
  // Do not listen while a guest has a fatal problem: in WSL's mirrored mode, the guest needs these same ports.
  if (!inheritance_ && std::ranges::any_of(table_->guests(), &discovery::Resolver::fatal)) return;
  const auto bound = listen();
  listeners_.end_inheritance();
  inheritance_.reset();
  if (bound) return;
  close();
  if (std::ranges::none_of(table_->guests(), &discovery::Resolver::awaits_first_answer)) {
    on_problem(bound.error());
  } else if (std::exchange(why_not_listening_, kWaitingForWsl) != kWaitingForWsl) {
    log::info("{}; waiting for WSL, which may tell why", bound.error().what);
  }
}

Result<void> Server::listen() {
  const auto free = free_descriptors_ = inheritance_ ? inheritance_->handover.free_descriptors : os::free_descriptors();
  const auto& metrics = table_->config().metrics;
  const auto reserved =
      tunnels_.descriptors(free) + (metrics ? admin::MetricsServer::kMaxScrapers + metrics->binds.size() : 0);
  auto& relay = relay_.emplace(shared_, *table_, listeners_, free - std::min(free, reserved), [this] {
    state_ = State::flushing;
    timer_.start(Duration{0});
  });
  if (inheritance_) restore_before_listening(relay);
  auto bound = tunnels_.listen(listeners_, free);
  if (bound && metrics) {
    bound = metrics_.emplace(loop_, shared_.local_addresses, [this](bool refresh) { return take_snapshot(refresh); })
                .listen(listeners_, *metrics);
  }
  if (bound) bound = relay.listen();
  if (!bound) return bound;
  state_ = State::listening;
  timer_.stop();
  why_not_listening_.clear();
  start_tunnels(relay);
  if (inheritance_) restore_streams(relay);
  os::tell_service_manager("READY=1");
  start_task();
  return {};
}

void Server::start_tunnels(relay::Relay& relay) {
  std::function<void(const Problem&)> on_fatal;
  // After an upgrade, a token that is refused must not end the streams of other routes.
  if (!options_.unattended && !inheritance_) {
    on_fatal = [this](const Problem& found) {
      const bool first = !stopping_;
      const bool refused = std::ranges::all_of(tunnels_.states(), &tunnel::PeerState::refused);
      on_problem(found);
      if (first && failure_) failure_->token_refused = refused;
    };
  }
  tunnels_.start(relay, options_.version, on_fatal);
  const auto& gateway = table_->config().gateway;
  if (!gateway || !tunnels_.awaits_first_invitation() || !os::is_terminal(os::Output::err)) return;
  // Suggest an address only if this host has exactly one and it is public. Otherwise the agent may not reach it.
  const auto addresses = shared_.local_addresses.reachable_at(gateway->binds.front().address);
  const auto host = addresses.size() == 1 && !addresses.front().is_private() ? addresses.front().text() : "THIS-HOST";
  log::info("no agent has been invited yet. In another terminal here, run:");
  log::info("  towline invite NAME --address {}{} > NAME.token", host_and_port(host, gateway->port),
            options_.state_dir.empty() ? "" : fmt::format(" --state-dir \"{}\"", options_.state_dir));
  log::info("and then, with that file, beside the controller:");
  log::info("  towline agent --token-file NAME.token");
}

void Server::start_task() {
  if (!options_.make_task || task_) return;
  auto made = options_.make_task(loop_, [this] { stop(); });
  if (made) {
    task_ = std::move(*made);
  } else {
    on_problem(made.error());
  }
}

Result<std::size_t> Server::adopt(std::unique_ptr<route::RouteTable>& fresh) {
  if (stopping_) return problem("towline is stopping", "Start it again.");
  auto reset = relay_ ? relay_->reconfigure(*fresh) : Result<std::size_t>(0);
  if (!reset) return reset;
  tunnels_.reconfigure(fresh->shared_config());
  table_.swap(fresh);
  keep_awake_.set_enabled(table_->config().keep_awake);
  table_->start_searches([this](const Problem& found) { on_problem_with_streams_open(found); });
  return reset;
}

// What would end a start does not end a process that has been reloaded or upgraded.
void Server::on_problem_with_streams_open(const Problem& found) {
  if (std::ranges::any_of(table_->guests(), &discovery::Resolver::needs_our_ports)) {
    on_problem(found);
  } else {
    log::write(log::Level::error, one_line(found));
  }
}

void Server::on_problem(const Problem& found) {
  if (stopping_) return;
  if (!options_.unattended) {
    failure_ = Failure{.problem = found};
    stopping_ = true;
  } else if (std::exchange(why_not_listening_, found.what) != found.what) {
    log::at(log::Level::error, "{} Trying again until it works.", one_line(found));
  }
  stop_listening();
}

void Server::stop() {
  // A second signal ends the wait at once.
  flush_until_ = loop_.now() + (std::exchange(stopping_, true) ? Duration{0} : table_->config().drain);
  stop_listening();
}

void Server::stop_listening() {
  if (relay_) {
    if (state_ == State::listening) state_ = State::draining;
    relay_->stop();
  } else if (stopping_) {
    state_ = State::stopped;
    timer_.stop();
    loop_.stop();
  }
}

void Server::close() {
  tunnels_.close();
  metrics_.reset();
  relay_.reset();
}

admin::Readiness Server::readiness() const {
  using Ready = admin::Readiness::State;
  if (auto missing = missing_guest(*table_)) return std::move(*missing);
  if (!relay_) {
    const bool explained = !why_not_listening_.empty() && why_not_listening_ != kWaitingForWsl;
    return {.state = explained ? Ready::retrying : Ready::starting,
            .reason = explained ? why_not_listening_ : kNotListening};
  }
  admin::Readiness worst;
  for (const auto& peer : tunnels_.states()) {
    if (!peer.is_gateway || peer.connected) continue;
    auto state = peer.refused ? Ready::failed : Ready::retrying;
    if (peer.last_error.empty()) state = Ready::starting;
    if (state > worst.state)
      worst = {.state = state,
               .reason = fmt::format("{}: {}", peer.name, peer.last_error.empty() ? "not connected" : peer.last_error)};
  }
  return worst;
}

admin::InstanceInfo Server::info() const {
  return {.name = options_.name,
          .command = options_.command,
          .version = options_.version,
          .is_service = options_.unattended || os::has_service_manager(),
          .readiness = readiness()};
}

admin::Snapshot Server::take_snapshot(bool refresh) {
  admin::Snapshot snapshot;
  snapshot.name = options_.name;
  snapshot.version = options_.version;
  snapshot.file = reloader_.file();
  snapshot.command = options_.command;
  snapshot.uptime = loop_.now() - started_;
  snapshot.reloads = reloader_.successes();
  snapshot.failed_reloads = reloader_.failures();
  snapshot.reload_error = reloader_.error();
  snapshot.why_not_ready = readiness().reason;
  if (relay_ && refresh) relay_->refresh_health();
  snapshot.collect(relay_ ? &*relay_ : nullptr, tunnels_.states());
  return snapshot;
}

}  // namespace towline::server
