#include "proxy/cli/serve.hpp"

#include <algorithm>

#include "proxy/admin/admin_server.hpp"
#include "proxy/admin/instances.hpp"
#include "proxy/admin/metrics_server.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/reloader.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/os/process.hpp"
#include "proxy/server/tunnel_manager.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::seconds kRetryListening{1};
constexpr std::chrono::milliseconds kLingerPoll{5};
constexpr const char* kWaitingForWsl = "waiting for WSL";
constexpr const char* kNotListening = "it does not listen yet";

// Relays until it is told to stop. `unattended`, it outwaits what would otherwise end it.
class Server {
 public:
  Server(route::SharedState& shared, std::unique_ptr<route::RouteTable> table, const config::Config& first,
         server::TunnelManager& tunnels, const Invocation& invocation, std::string name, const MakeTask& make_task)
      : loop_(shared.loop),
        shared_(shared),
        table_(std::move(table)),
        tunnels_(tunnels),
        invocation_(invocation),
        name_(std::move(name)),
        command_(trim(fmt::format("{} {}", join(invocation.canonical, " "), invocation.file))),
        make_task_(make_task),
        started_(loop_.now()),
        retry_(loop_, [this] { loop_.stop(); }),
        reloader_(shared, invocation, first,
                  [this](std::unique_ptr<route::RouteTable>& fresh) { return adopt(fresh); }),
        signals_(
            loop_,
            [this](event::Stop how) {
              if (!task_ || !task_->takes(how)) stop();
            },
            [this] { reloader_.request([](const auto& /*logged*/) {}); }),
        admin_(
            loop_, [this] { return info(); }, [this](bool refresh) { return take_snapshot(refresh); },
            [this](auto done) { reloader_.request(std::move(done)); }) {}

  Exit run() {
    table_->start_searches([this](const Problem& found) { on_problem(found); });
    if (table_->config().has_kube_target() || !table_->guests().empty())
      route::await_names(loop_, [this] { return table_->resolving(); });
    while (!stopping_) {
      // In WSL's mirrored mode the guest needs these very ports.
      if (std::ranges::any_of(table_->guests(), &discovery::Resolver::fatal) || !listen())
        retry_.start(kRetryListening);
      loop_.run();
      linger();
      close();
    }
    if (result_) return Exit::success;
    // The units that towline writes restart after any exit code but 2, and no restart mends a refused token.
    return fail(token_refused_ && os::has_service_manager() ? Exit::bad_input : Exit::failure, result_.error(),
                invocation_.log);
  }

 private:
  Result<void> adopt(std::unique_ptr<route::RouteTable>& fresh) {
    if (stopping_) return problem("towline is stopping", "Start it again.");
    if (auto followed = relay_ ? relay_->reconfigure(*fresh) : Result<void>(); !followed) return followed;
    tunnels_.reconfigure(fresh->config());
    table_.swap(fresh);
    table_->start_searches([this](const Problem& found) {
      if (std::ranges::any_of(table_->guests(), &discovery::Resolver::needs_our_ports)) {
        on_problem(found);
      } else {
        log::write(log::Level::error, one_line(found));
      }
    });
    return {};
  }

  [[nodiscard]] admin::Readiness readiness() const {
    using State = admin::Readiness::State;
    if (!relay_) {
      const bool explained = !logged_.empty() && logged_ != kWaitingForWsl;
      return {.state = explained ? State::retrying : State::starting, .reason = explained ? logged_ : kNotListening};
    }
    admin::Readiness worst;
    for (const auto& peer : tunnels_.states()) {
      if (!peer.is_gateway || peer.connected) continue;
      auto state = peer.refused ? State::failed : State::retrying;
      if (peer.last_error.empty()) state = State::starting;
      if (state > worst.state)
        worst = {
            .state = state,
            .reason = fmt::format("{}: {}", peer.name, peer.last_error.empty() ? "not connected" : peer.last_error)};
    }
    return worst;
  }

  [[nodiscard]] admin::InstanceInfo info() const {
    return {.name = name_,
            .command = command_,
            .is_service = invocation_.unattended || os::has_service_manager(),
            .readiness = readiness()};
  }

  admin::Snapshot take_snapshot(bool refresh) {
    admin::Snapshot snapshot;
    snapshot.name = name_;
    snapshot.version = TOWLINE_VERSION;
    snapshot.file = reloader_.file();
    snapshot.command = command_;
    snapshot.uptime = loop_.now() - started_;
    snapshot.reloads = reloader_.successes();
    snapshot.failed_reloads = reloader_.failures();
    snapshot.reload_error = reloader_.error();
    snapshot.why_not_ready = readiness().reason;
    if (relay_ && refresh) relay_->refresh_health();
    snapshot.collect(relay_ ? &*relay_ : nullptr, tunnels_.states());
    return snapshot;
  }

  void close() {
    tunnels_.close();
    metrics_.reset();
    relay_.reset();
  }

  void stop() {
    drain_until_ = loop_.now() + (std::exchange(stopping_, true) ? Duration{0} : table_->config().drain);
    wind_down();
  }

  void start_task() {
    if (!make_task_ || task_) return;
    auto made = make_task_(loop_, [this] { stop(); });
    if (made) {
      task_ = std::move(*made);
    } else {
      on_problem(made.error());
    }
  }

  // A stream that has closed here may still have bytes on their way through a tunnel.
  void linger() {
    while (tunnels_.streams() > 0 && loop_.now() < drain_until_) {
      retry_.start(kLingerPoll);
      loop_.run();
    }
    retry_.stop();
  }

  void start_tunnels(route::Relay& relay) {
    std::function<void(const Problem&)> on_fatal;
    if (!invocation_.unattended) {
      on_fatal = [this](const Problem& found) {
        token_refused_ = std::ranges::all_of(tunnels_.states(), &tunnel::PeerState::refused);
        on_problem(found);
      };
    }
    tunnels_.start(relay, on_fatal);
    const auto& gateway = table_->config().gateway;
    if (!gateway || !tunnels_.awaits_first_invitation() || !os::is_terminal(os::Output::err)) return;
    // Which address the agent can reach is only certain when there is one, and it is public.
    const auto addresses = shared_.local_addresses.reachable_at(gateway->binds.front().address);
    const auto host = addresses.size() == 1 && !addresses.front().is_private() ? addresses.front().text() : "THIS-HOST";
    log::info("no agent has been invited yet. In another terminal here, run:");
    log::info("  towline invite NAME --address {}{}", host_and_port(host, gateway->port),
              invocation_.state_dir.empty() ? "" : fmt::format(" --state-dir \"{}\"", invocation_.state_dir));
    log::info("and then, beside the controller:");
    log::info("  towline agent --token TOKEN");
  }

  bool listen() {
    const auto free = os::free_descriptors();
    const auto& metrics = table_->config().metrics;
    const auto reserved =
        tunnels_.descriptors(free) + (metrics ? admin::MetricsServer::kMaxScrapers + metrics->binds.size() : 0);
    auto& relay = relay_.emplace(shared_, *table_, free - std::min(free, reserved));
    auto bound = tunnels_.listen(free);
    if (bound && metrics)
      bound = metrics_.emplace(loop_, [this](bool refresh) { return take_snapshot(refresh); }).listen(*metrics);
    if (bound) bound = relay.listen();
    if (bound) {
      logged_.clear();
      start_tunnels(relay);
      os::tell_service_manager("READY=1");
      start_task();
      return true;
    }
    close();
    if (std::ranges::none_of(table_->guests(), &discovery::Resolver::awaits_first_answer)) {
      on_problem(bound.error());
    } else if (std::exchange(logged_, kWaitingForWsl) != kWaitingForWsl) {
      log::info("{}; waiting for WSL, which may tell why", bound.error().what);
    }
    return false;
  }

  void on_problem(const Problem& found) {
    if (stopping_) return;
    if (!invocation_.unattended) {
      result_ = std::unexpected(found);
      stopping_ = true;
    } else if (std::exchange(logged_, found.what) != found.what) {
      log::at(log::Level::error, "{} Trying again until it works.", one_line(found));
    }
    if (relay_ || stopping_) wind_down();
  }

  void wind_down() { relay_ ? relay_->stop() : loop_.stop(); }

  event::Loop& loop_;
  route::SharedState& shared_;
  std::unique_ptr<route::RouteTable> table_;
  server::TunnelManager& tunnels_;
  const Invocation& invocation_;
  std::string name_;
  std::string command_;
  const MakeTask& make_task_;
  Duration started_;
  Duration drain_until_{0};
  bool stopping_ = false;
  bool token_refused_ = false;
  std::string logged_;
  Result<void> result_;
  std::optional<route::Relay> relay_;
  std::optional<admin::MetricsServer> metrics_;
  std::unique_ptr<ServerTask> task_;
  event::Timer retry_;
  Reloader reloader_;
  event::StopSignals signals_;
  admin::AdminServer admin_;
};

}  // namespace

Exit serve(const Invocation& invocation) {
  return serve_with(invocation, nullptr);
}

Exit run_alone(const MakeTask& make_task) {
  const auto made = event::Loop::create();
  if (!made) return fail(Exit::failure, made.error());
  auto& loop = **made;
  Result<std::unique_ptr<ServerTask>> task;
  const event::StopSignals signals(
      loop,
      [&](event::Stop how) {
        if (!(*task)->takes(how)) loop.stop();
      },
      [] {});
  task = make_task(loop, [&] { loop.stop(); });
  if (!task) return fail(Exit::failure, task.error());
  loop.run();
  return Exit::success;
}

Exit serve_with(const Invocation& invocation, const MakeTask& make_task) {
  const auto name = admin::service_name(invocation.instance.value_or("towline"));
  if (!name) return fail(Exit::bad_input, name.error(), invocation.log);
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto kubeconfig = kubeconfig_for(*config);
  if (!kubeconfig) return fail(Exit::bad_input, kubeconfig.error(), invocation.log);
  if (config->has_kube_target() && !make_task) log::info("{}", kubeconfig->summary());
  const auto loop = event::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  if (const auto tuned = (*loop)->tune(config->tuning); !tuned)
    return fail(Exit::bad_input, tuned.error(), invocation.log);
  auto state = load_state(invocation, *config);
  if (!state) return state.error();
  const auto tunnels = server::TunnelManager::prepare(**loop, *config, state->directory, std::move(state->bindings));
  if (!tunnels) return fail(Exit::failure, tunnels.error(), invocation.log);
  route::SharedState shared(**loop, (*tunnels)->providers());
  auto table = std::make_unique<route::RouteTable>(shared, *config, *kubeconfig);
  route::await_names(**loop, [&] { return table->resolving(); });
  if (const auto sound = table->check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  return Server(shared, std::move(table), *config, **tunnels, invocation, *name, make_task).run();
}

}  // namespace towline::cli
