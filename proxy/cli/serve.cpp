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
  Server(route::Commons& commons, std::unique_ptr<route::Table> table, const config::Config& first,
         tunnel::Tunnels& tunnels, const Invocation& invocation, std::string name, const MakeCompanion& make_companion)
      : loop_(commons.loop),
        commons_(commons),
        table_(std::move(table)),
        tunnels_(tunnels),
        invocation_(invocation),
        name_(std::move(name)),
        command_(config::trim(fmt::format("{} {}", config::join(invocation.canonical, " "), invocation.file))),
        make_companion_(make_companion),
        started_(loop_.now()),
        retry_(loop_, [this] { loop_.stop(); }),
        reloader_(commons, invocation, first, [this](std::unique_ptr<route::Table>& fresh) { return adopt(fresh); }),
        signals_(
            loop_,
            [this](io::Stop how) {
              if (!companion_ || !companion_->takes(how)) stop();
            },
            [this] { reloader_.request([](const auto& /*logged*/) {}); }),
        control_(
            loop_, [this] { return gist(); }, [this](bool refresh) { return look(refresh); },
            [this](auto done) { reloader_.request(std::move(done)); }) {}

  Exit run() {
    table_->start_searches([this](const Problem& found) { on_problem(found); });
    if (table_->config().leads_to_kube() || !table_->guests().empty())
      route::await_names(loop_, [this] { return table_->looking(); });
    while (!stopping_) {
      // In WSL's mirrored mode the guest needs these very ports.
      if (std::ranges::any_of(table_->guests(), &target::Host::hopeless) || !listen()) retry_.start(kRetryListening);
      loop_.run();
      linger();
      close();
    }
    if (result_) return Exit::success;
    // The units that towline writes restart after any exit code but 2, and no restart mends a refused token.
    return fail(token_refused_ && io::has_service_manager() ? Exit::bad_input : Exit::failure, result_.error(),
                invocation_.log);
  }

 private:
  Result<void> adopt(std::unique_ptr<route::Table>& fresh) {
    if (stopping_) return problem("towline is stopping", "Start it again.");
    if (auto followed = relay_ ? relay_->follow(*fresh) : Result<void>(); !followed) return followed;
    tunnels_.follow(fresh->config());
    table_.swap(fresh);
    table_->start_searches([this](const Problem& found) {
      if (std::ranges::any_of(table_->guests(), &target::Host::needs_our_ports)) {
        on_problem(found);
      } else {
        log::write(log::Level::error, config::one_line(found));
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
      if (peer.trouble.empty()) state = State::starting;
      if (state > worst.state)
        worst = {.state = state,
                 .reason = fmt::format("{}: {}", peer.name, peer.trouble.empty() ? "not connected" : peer.trouble)};
    }
    return worst;
  }

  [[nodiscard]] admin::Gist gist() const {
    return {.name = name_,
            .command = command_,
            .is_service = invocation_.unattended || io::has_service_manager(),
            .readiness = readiness()};
  }

  admin::Snapshot look(bool refresh) {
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
    snapshot.look_at(relay_ ? &*relay_ : nullptr, tunnels_.states());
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

  void start_companion() {
    if (!make_companion_ || companion_) return;
    auto made = make_companion_(loop_, [this] { stop(); });
    if (made) {
      companion_ = std::move(*made);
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
    std::function<void(const Problem&)> on_hopeless;
    if (!invocation_.unattended) {
      on_hopeless = [this](const Problem& found) {
        token_refused_ = std::ranges::all_of(tunnels_.states(), &tunnel::PeerState::refused);
        on_problem(found);
      };
    }
    tunnels_.start(relay, on_hopeless);
    const auto& gateway = table_->config().gateway;
    if (!gateway || !tunnels_.awaits_first_invitation() || !io::is_terminal(io::Output::err)) return;
    // Which address the agent can reach is only certain when there is one, and it is public.
    const auto addresses = commons_.this_host.reachable_at(gateway->binds.front().address);
    const auto host = addresses.size() == 1 && !addresses.front().is_private() ? addresses.front().text() : "THIS-HOST";
    log::info("no agent has been invited yet. In another terminal here, run:");
    log::info("  towline invite NAME --address {}{}", config::host_and_port(host, gateway->port),
              invocation_.state_dir.empty() ? "" : fmt::format(" --state-dir \"{}\"", invocation_.state_dir));
    log::info("and then, beside the controller:");
    log::info("  towline agent --token TOKEN");
  }

  bool listen() {
    const auto free = io::free_descriptors();
    const auto& metrics = table_->config().metrics;
    const auto reserved =
        tunnels_.descriptors(free) + (metrics ? admin::MetricsServer::kMostScrapers + metrics->binds.size() : 0);
    auto& relay = relay_.emplace(commons_, *table_, free - std::min(free, reserved));
    auto bound = tunnels_.listen(free);
    if (bound && metrics)
      bound = metrics_.emplace(loop_, [this](bool refresh) { return look(refresh); }).listen(*metrics);
    if (bound) bound = relay.listen();
    if (bound) {
      logged_.clear();
      start_tunnels(relay);
      io::tell_service_manager("READY=1");
      start_companion();
      return true;
    }
    close();
    if (std::ranges::none_of(table_->guests(), &target::Host::awaits_first_answer)) {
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
      log::at(log::Level::error, "{} Trying again until it works.", config::one_line(found));
    }
    if (relay_ || stopping_) wind_down();
  }

  void wind_down() { relay_ ? relay_->stop() : loop_.stop(); }

  io::Loop& loop_;
  route::Commons& commons_;
  std::unique_ptr<route::Table> table_;
  tunnel::Tunnels& tunnels_;
  const Invocation& invocation_;
  std::string name_;
  std::string command_;
  const MakeCompanion& make_companion_;
  Duration started_;
  Duration drain_until_{0};
  bool stopping_ = false;
  bool token_refused_ = false;
  std::string logged_;
  Result<void> result_;
  std::optional<route::Relay> relay_;
  std::optional<admin::MetricsServer> metrics_;
  std::unique_ptr<Companion> companion_;
  io::Timer retry_;
  Reloader reloader_;
  io::StopSignals signals_;
  admin::Control control_;
};

}  // namespace

Exit serve(const Invocation& invocation) {
  return serve_with(invocation, nullptr);
}

Exit run_alone(const MakeCompanion& make_companion) {
  const auto made = io::Loop::create();
  if (!made) return fail(Exit::failure, made.error());
  auto& loop = **made;
  Result<std::unique_ptr<Companion>> companion;
  const io::StopSignals signals(
      loop,
      [&](io::Stop how) {
        if (!(*companion)->takes(how)) loop.stop();
      },
      [] {});
  companion = make_companion(loop, [&] { loop.stop(); });
  if (!companion) return fail(Exit::failure, companion.error());
  loop.run();
  return Exit::success;
}

Exit serve_with(const Invocation& invocation, const MakeCompanion& make_companion) {
  const auto name = admin::service_name(invocation.instance.value_or("towline"));
  if (!name) return fail(Exit::bad_input, name.error(), invocation.log);
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto kubeconfig = kubeconfig_for(*config);
  if (!kubeconfig) return fail(Exit::bad_input, kubeconfig.error(), invocation.log);
  if (config->leads_to_kube() && !make_companion) log::info("{}", kubeconfig->summary());
  const auto loop = io::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  if (const auto tuned = (*loop)->tune(config->tuning); !tuned)
    return fail(Exit::bad_input, tuned.error(), invocation.log);
  auto state = load_state(invocation, *config);
  if (!state) return state.error();
  const auto tunnels = tunnel::Tunnels::prepare(**loop, *config, state->directory, std::move(state->pairings));
  if (!tunnels) return fail(Exit::failure, tunnels.error(), invocation.log);
  route::Commons commons(**loop, (*tunnels)->sources());
  auto table = std::make_unique<route::Table>(commons, *config, *kubeconfig);
  route::await_names(**loop, [&] { return table->looking(); });
  if (const auto sound = table->check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  return Server(commons, std::move(table), *config, **tunnels, invocation, *name, make_companion).run();
}

}  // namespace towline::cli
