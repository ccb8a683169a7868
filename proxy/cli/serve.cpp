#include "proxy/cli/serve.hpp"

#include <algorithm>
#include <future>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/net/tcp/congestion.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/relay/summary.hpp"
#include "proxy/server/server.hpp"
#include "proxy/tunnel/gateway/gateway.hpp"

namespace towline::cli {
namespace {

constexpr const char* kForwardExamples = R"(Examples:
  towline forward wsl                               on Windows: the default WSL distro
  towline forward 172.29.77.2                       ports 6443, 8132 and 17070
  towline forward 10.0.0.4 10.0.0.5 --preset k0s    two controllers, in turn
  towline forward kube:lab/web -p 8443:443          a Service, through the API server
  towline forward 172.29.77.2 -p 53,53/udp          TCP and UDP
  towline forward 172.29.77.2 -p 8000-8009          a range
  towline forward 172.29.77.2 -p 8472/vxlan         the pod traffic of a node
  towline forward controller.lan -p 16443:6443 --allow 192.168.1.0/24)";

Result<server::LoadedConfig> load_for_server(const ConfigOptions& options) {
  auto config = load_config(options);
  if (!config) return std::unexpected(config.error());
  auto kubeconfig = config->has_kube_target() ? kube::load_kubeconfig(config->kube) : kube::Kubeconfig();
  if (!kubeconfig) return std::unexpected(kubeconfig.error());
  return server::LoadedConfig{.config = std::make_shared<const config::Config>(std::move(*config)),
                              .kubeconfig = std::move(*kubeconfig)};
}

// Applies the settings that concern the loop and every socket, so call it before any socket is made.
std::expected<std::unique_ptr<event::Loop>, Exit> make_tuned_loop(const config::Tuning& tuning, const LogFlags& flags) {
  auto loop = event::Loop::create();
  if (!loop) return failed(Exit::failure, loop.error(), flags);
  auto tuned = (*loop)->poller().tune(tuning);
  if (tuned) tuned = net::set_congestion(tuning.congestion);
  if (!tuned) return failed(Exit::bad_input, tuned.error(), flags);
  return std::move(*loop);
}

// Runs the loop until the table's names have been looked up, or its time for that is over.
void await_names(event::Loop& loop, route::RouteTable& table) {
  table.call_when_resolved([&loop] { loop.stop(); });
  loop.run();
}

// Yields null unless an upgrade has started this program. Streams are waiting, so a thread decodes their state while
// the caller loads the configuration and the keys.
std::future<Result<std::unique_ptr<upgrade::Inheritance>>> receive_handover() {
  auto inherited = os::take_inherited_state();
  const auto policy = inherited ? std::launch::async | std::launch::deferred : std::launch::deferred;
  return std::async(policy, [state = std::move(inherited)]() mutable -> Result<std::unique_ptr<upgrade::Inheritance>> {
    if (!state) return nullptr;
    auto handover = upgrade::Handover::decode(state->bytes);
    if (!handover) return std::unexpected(handover.error());
    return std::make_unique<upgrade::Inheritance>(std::move(state->mapping), std::move(*handover));
  });
}

Exit serve(const ServeOptions& options) {
  return serve_with(options, nullptr);
}

}  // namespace

void declare_relay_flags(Command& command, config::command::Set which, ServeOptions& options) {
  command.settings(which, &options.settings);
  command.common_flags();
  command.option("--name", "NAME", &options.instance, "For status, reload and the like (default: towline)");
}

void declare_forward(Command& command) {
  declare_relay_flags(command, config::command::kForward, command.runs(serve, kForwardExamples));
}

void declare_gateway(Command& command) {
  auto& options = command.runs(serve, kTunnelExamples);
  options.settings.routes.emplace_back()["to"] = {{.text = "agent", .origin = ""}};  // unless a TARGET replaces it
  declare_relay_flags(command, config::command::kGateway, options);
}

void declare_agent(Command& command) {
  auto& options = command.runs(serve, kTunnelExamples);
  options.settings.routes.emplace_back().agent = true;
  declare_relay_flags(command, config::command::kAgent, options);
}

void declare_run(Command& command) {
  auto& options = command.runs(serve, "Example:\n  towline run towline.toml");
  command.operand("FILE", &options.file, "The configuration");
  declare_relay_flags(command, config::command::kRun, options);
}

std::expected<ServeOptions, Exit> parse_relay_command(const std::vector<std::string>& words,
                                                      const std::string& refusal) {
  const auto parsed = parse_arguments(words);
  if (!parsed) return std::unexpected(parsed.error());
  if (parsed->relay) return *parsed->relay;
  return failed(Exit::bad_input, {.what = refusal, .fix = "Use `forward`, `gateway`, `agent` or `run`."});
}

std::expected<std::filesystem::path, Exit> state_directory(const CommonOptions& options) {
  auto directory = options.state_dir.empty() ? os::user_state_directory() : to_path(options.state_dir);
  if (!directory.empty()) return directory;
  return failed(Exit::bad_input, {.what = "this user has no home, in which to keep a key", .fix = "Give --state-dir."},
                options.log);
}

std::expected<State, Exit> load_state(const ConfigOptions& options, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known) {
  if (!config.has_tunnel()) return State{};
  const auto directory = state_directory(options);
  if (!directory) return std::unexpected(directory.error());
  if (std::ranges::any_of(config.routes, [](const config::RouteConfig& route) { return route.agent.has_value(); })) {
    const auto stored = tunnel::read_enrolments(*directory);
    if (!stored) return failed(Exit::failure, stored.error(), options.log);
    known.insert(known.end(), stored->begin(), stored->end());
  }
  auto bindings = tunnel::find_bindings(config, known, to_path(options.file).parent_path());
  if (!bindings) return failed(Exit::bad_input, bindings.error(), options.log);
  return State{.directory = *directory, .bindings = std::move(*bindings)};
}

std::expected<CheckedConfig, Exit> check_config(const ConfigOptions& options) {
  const auto loaded = load_for_server(options);
  if (!loaded) return failed(Exit::bad_input, loaded.error(), options.log);
  const auto& [config, kubeconfig] = *loaded;
  const auto loop = make_tuned_loop(config->tuning, options.log);
  if (!loop) return std::unexpected(loop.error());
  route::SharedState shared(**loop, tunnel::Gateway::providers(nullptr));
  route::RouteTable table(shared, config, kubeconfig);
  await_names(**loop, table);
  if (const auto sound = table.check(); !sound) return failed(Exit::bad_input, sound.error(), options.log);

  std::string text;
  for (const auto& route : config->routes) {
    std::vector<IpAddress> addresses;
    addresses.reserve(route.binds.size());
    for (const auto& bind : route.binds) addresses.push_back(bind.address);
    text += join(relay::summarise(route, addresses, shared.local_addresses), "\n") + "\n\n";
  }
  if (const auto& gateway = config->gateway) text += fmt::format("agents connect to port {}\n\n", gateway->port);
  if (const auto& metrics = config->metrics) text += fmt::format("metrics are on port {}\n\n", metrics->port);
  if (config->has_kube_target()) text += kubeconfig.summary() + "\n\n";
  std::vector<route::PortKey> ports;
  for (const auto& port : table.ports()) ports.push_back(port->key());
  return CheckedConfig{.config = *config, .kubeconfig = kubeconfig, .ports = ports, .routes = text};
}

Exit run_alone(const server::MakeTask& make_task) {
  const auto made = event::Loop::create();
  if (!made) return fail(Exit::failure, made.error());
  auto& loop = **made;
  Result<std::unique_ptr<server::ServerTask>> task;
  const event::StopSignals signals(
      loop,
      [&](event::Stop how) {
        if (!(*task)->handles(how)) loop.stop();
      },
      [] {}, [] {});
  task = make_task(loop, [&] { loop.stop(); });
  if (!task) return fail(Exit::failure, task.error());
  loop.run();
  return Exit::success;
}

Exit serve_with(const ServeOptions& options, const server::MakeTask& make_task) {
  auto receiving = receive_handover();
  const auto name = admin::service_name(options.instance.value_or("towline"));
  if (!name) return fail(Exit::bad_input, name.error(), options.log);
  const auto loaded = load_for_server(options);
  if (!loaded) return fail(Exit::bad_input, loaded.error(), options.log);
  const auto& [config, kubeconfig] = *loaded;
  const auto loop = make_tuned_loop(config->tuning, options.log);
  if (!loop) return loop.error();
  auto state = load_state(options, *config);
  if (!state) return state.error();
  const auto tunnels = server::TunnelManager::prepare(**loop, config, state->directory, std::move(state->bindings));
  if (!tunnels) return fail(Exit::failure, tunnels.error(), options.log);
  auto inheritance = receiving.get();
  if (!inheritance) return fail(Exit::failure, inheritance.error(), options.log);
  if (const auto level = *inheritance ? (*inheritance)->handover.log_level : std::nullopt) log::set_level(*level);
  if (config->has_kube_target() && !make_task) log::info("{}", kubeconfig.summary());
  route::SharedState shared(**loop, (*tunnels)->providers());
  auto table = std::make_unique<route::RouteTable>(shared, config, kubeconfig);
  if (!*inheritance) await_names(**loop, *table);  // after an upgrade, streams are waiting
  if (const auto sound = table->check(); !sound) return fail(Exit::bad_input, sound.error(), options.log);
  server::Server running(shared, std::move(table), **tunnels,
                         {.name = *name,
                          .version = TOWLINE_VERSION,
                          .arguments = options.arguments,
                          .command = std::string(trim(join(options.canonical, " ") + " " + options.file)),
                          .file = options.file,
                          .state_dir = options.state_dir,
                          .unattended = options.unattended,
                          .load = [options] { return load_for_server(options); },
                          .make_task = make_task},
                         std::move(*inheritance));
  const auto result = running.run();
  if (result) return Exit::success;
  // The systemd units that towline writes restart after any exit code but 2. A restart cannot fix a refused token, so
  // under a service manager that exits with 2.
  const bool permanent = result.error().token_refused && os::has_service_manager();
  return fail(permanent ? Exit::bad_input : Exit::failure, result.error().problem, options.log);
}

}  // namespace towline::cli
