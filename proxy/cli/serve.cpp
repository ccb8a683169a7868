#include "proxy/cli/serve.hpp"

#include <future>

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/os/process.hpp"
#include "proxy/server/server.hpp"

namespace towline::cli {
namespace {

Result<server::LoadedConfig> load_for_server(const Invocation& invocation) {
  auto config = load_config(invocation);
  auto kubeconfig = config ? kubeconfig_for(*config) : std::unexpected(config.error());
  if (!kubeconfig) return std::unexpected(kubeconfig.error());
  return server::LoadedConfig{.config = std::make_shared<const config::Config>(std::move(*config)),
                              .kubeconfig = std::move(*kubeconfig)};
}

// Yields null unless an upgrade has started this program. Streams are waiting, so a thread decodes their state while
// the caller loads the configuration and the keys.
std::future<Result<std::unique_ptr<server::Inheritance>>> receive_handover() {
  auto inherited = os::take_inherited_state();
  const auto policy = inherited ? std::launch::async | std::launch::deferred : std::launch::deferred;
  return std::async(policy, [state = std::move(inherited)]() -> Result<std::unique_ptr<server::Inheritance>> {
    if (!state) return nullptr;
    auto handover = server::Handover::decode(state->bytes);
    if (!handover) return std::unexpected(handover.error());
    return std::make_unique<server::Inheritance>(std::move(*handover));
  });
}

}  // namespace

Exit serve(const Invocation& invocation) {
  return serve_with(invocation, nullptr);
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

Exit serve_with(const Invocation& invocation, const server::MakeTask& make_task) {
  auto receiving = receive_handover();
  const auto name = admin::service_name(invocation.instance.value_or("towline"));
  if (!name) return fail(Exit::bad_input, name.error(), invocation.log);
  const auto loaded = load_for_server(invocation);
  if (!loaded) return fail(Exit::bad_input, loaded.error(), invocation.log);
  const auto& [config, kubeconfig] = *loaded;
  const auto loop = event::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  if (const auto tuned = (*loop)->tune(config->tuning); !tuned)
    return fail(Exit::bad_input, tuned.error(), invocation.log);
  auto state = load_state(invocation, *config);
  if (!state) return state.error();
  const auto tunnels = server::TunnelManager::prepare(**loop, config, state->directory, std::move(state->bindings));
  if (!tunnels) return fail(Exit::failure, tunnels.error(), invocation.log);
  auto inheritance = receiving.get();
  if (!inheritance) return fail(Exit::failure, inheritance.error(), invocation.log);
  if (const auto level = *inheritance ? (*inheritance)->handover.log_level : std::nullopt) log::set_level(*level);
  if (config->has_kube_target() && !make_task) log::info("{}", kubeconfig.summary());
  route::SharedState shared(**loop, (*tunnels)->providers());
  auto table = std::make_unique<route::RouteTable>(shared, config, kubeconfig);
  if (!*inheritance) table->await_names();  // after an upgrade, streams are waiting
  if (const auto sound = table->check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  server::Server running(shared, std::move(table), **tunnels,
                         {.name = *name,
                          .version = TOWLINE_VERSION,
                          .arguments = invocation.arguments,
                          .command = std::string(trim(join(invocation.canonical, " ") + " " + invocation.file)),
                          .file = invocation.file,
                          .state_dir = invocation.state_dir,
                          .unattended = invocation.unattended,
                          .load = [invocation] { return load_for_server(invocation); },
                          .make_task = make_task},
                         std::move(*inheritance));
  const auto result = running.run();
  if (result) return Exit::success;
  // The systemd units that towline writes restart after any exit code but 2. A restart cannot fix a refused token, so
  // under a service manager that exits with 2.
  const bool permanent = result.error().token_refused && os::has_service_manager();
  return fail(permanent ? Exit::bad_input : Exit::failure, result.error().problem, invocation.log);
}

}  // namespace towline::cli
