#include "proxy/cli/serve.hpp"

#include <algorithm>

#include "config/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/io/process.hpp"
#include "proxy/tunnel/tunnels.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::seconds kRetryListening{1};
constexpr std::chrono::milliseconds kLingerPoll{5};

// Relays until it is told to stop. `unattended`, it outwaits what would otherwise end it.
class Server {
 public:
  Server(io::Loop& loop, const config::Config& config, route::Table& table, tunnel::Tunnels& tunnels,
         const Invocation& invocation, const MakeCompanion& make_companion)
      : loop_(loop),
        config_(config),
        table_(table),
        tunnels_(tunnels),
        make_companion_(make_companion),
        unattended_(invocation.unattended),
        invite_flags_(invocation.state_dir.empty() ? "" : fmt::format(" --state-dir \"{}\"", invocation.state_dir)),
        retry_(loop, [this] { loop_.stop(); }),
        signals_(loop, [this](io::Stop how) {
          if (!companion_ || !companion_->takes(how)) stop();
        }) {}

  Result<void> run() {
    table_.start_searches([this](const Problem& found) { on_problem(found); });
    while (!stopping_) {
      // In WSL's mirrored mode the guest needs these very ports.
      if (std::ranges::any_of(table_.guests(), &target::Host::hopeless) || !listen()) retry_.start(kRetryListening);
      loop_.run();
      linger();
      tunnels_.close();
      relay_.reset();
    }
    return result_;
  }

 private:
  void stop() {
    drain_until_ = loop_.now() + (std::exchange(stopping_, true) ? Duration{0} : config_.drain);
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
    if (!unattended_) on_hopeless = [this](const Problem& found) { on_problem(found); };
    tunnels_.start(table_, relay, on_hopeless);
    const auto& gateway = config_.gateway;
    if (!gateway || !tunnels_.awaits_first_invitation() || !io::is_terminal(io::Output::err)) return;
    // Which address the agent can reach is only certain when there is one, and it is public.
    const auto addresses = table_.this_host().reachable_at(gateway->binds.front().address);
    const auto host = addresses.size() == 1 && !addresses.front().is_private() ? addresses.front().text() : "THIS-HOST";
    log::info("no agent has been invited yet. In another terminal here, run:");
    log::info("  towline invite NAME --address {}{}", config::host_and_port(host, gateway->port), invite_flags_);
    log::info("and then, beside the controller:");
    log::info("  towline agent --token TOKEN");
  }

  bool listen() {
    const auto free = io::free_descriptors();
    auto& relay = relay_.emplace(loop_, config_, table_, free - std::min(free, tunnels_.descriptors(free)));
    auto bound = tunnels_.listen(free);
    if (bound) bound = relay.listen();
    if (bound) {
      start_tunnels(relay);
      io::announce_ready();
      start_companion();
      return true;
    }
    tunnels_.close();
    relay_.reset();
    if (std::ranges::none_of(table_.guests(), &target::Host::awaits_first_answer)) {
      on_problem(bound.error());
    } else if (std::exchange(logged_, "waiting") != "waiting") {
      log::info("{}; waiting for WSL, which may tell why", bound.error().what);
    }
    return false;
  }

  void on_problem(const Problem& found) {
    if (stopping_) return;
    if (!unattended_) {
      result_ = std::unexpected(found);
      stopping_ = true;
    } else if (std::exchange(logged_, found.what) != found.what) {
      log::at(log::Level::error, "{} Trying again until it works.", config::one_line(found));
    }
    if (relay_ || stopping_) wind_down();
  }

  void wind_down() { relay_ ? relay_->stop() : loop_.stop(); }

  io::Loop& loop_;
  const config::Config& config_;
  route::Table& table_;
  tunnel::Tunnels& tunnels_;
  const MakeCompanion& make_companion_;
  bool unattended_;
  std::string invite_flags_;
  Duration drain_until_{0};
  bool stopping_ = false;
  std::string logged_;
  Result<void> result_;
  std::optional<route::Relay> relay_;
  std::unique_ptr<Companion> companion_;
  io::Timer retry_;
  io::StopSignals signals_;
};

}  // namespace

Exit serve(const Invocation& invocation) {
  return serve_with(invocation, nullptr);
}

Exit serve_with(const Invocation& invocation, const MakeCompanion& make_companion) {
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto kubeconfig = kubeconfig_for(*config);
  if (!kubeconfig) return fail(Exit::bad_input, kubeconfig.error(), invocation.log);
  if (config->leads_to_kube() && !make_companion) log::info("{}", kubeconfig->summary());
  const auto loop = io::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  auto state = load_state(invocation, *config);
  if (!state) return state.error();
  const auto tunnels = tunnel::Tunnels::prepare(**loop, *config, state->directory, std::move(state->pairings));
  if (!tunnels) return fail(Exit::failure, tunnels.error(), invocation.log);
  route::Table table(**loop, *config, (*tunnels)->sources(), *kubeconfig);
  if (const auto sound = table.check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  const auto result = Server(**loop, *config, table, **tunnels, invocation, make_companion).run();
  return result ? Exit::success : fail(Exit::failure, result.error(), invocation.log);
}

}  // namespace towline::cli
