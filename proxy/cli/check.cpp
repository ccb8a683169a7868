#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/net/tcp/congestion.hpp"
#include "proxy/relay/summary.hpp"
#include "proxy/route/route_table.hpp"
#include "proxy/tunnel/gateway/gateway.hpp"

namespace towline::cli {
namespace {

Exit check(const ConfigOptions& options) {
  const auto checked = check_config(options);
  if (!checked) return checked.error();
  const auto& config = checked->config;
  const auto state = load_state(options, config);
  if (!state) return state.error();
  auto text = checked->routes;
  for (const auto& binding : state->bindings) {
    text += fmt::format("serves the gateway {} as {}\n", binding.enrolment.address.text(), binding.enrolment.name);
  }
  const auto limit = config.max_connections;
  return print(fmt::format("{}valid: splice {}, max_connections {}, drain {}\n", text, config.splice ? "on" : "off",
                           limit ? std::to_string(*limit) : "by descriptor limit", duration_text(config.drain)));
}

}  // namespace

Result<void> tune(event::Loop& loop, const config::Tuning& tuning) {
  const auto polling = loop.poller().tune(tuning);
  return polling ? net::set_congestion(tuning.congestion) : polling;
}

void await_names(event::Loop& loop, route::RouteTable& table) {
  table.call_when_resolved([&loop] { loop.stop(); });
  loop.run();
}

std::expected<CheckedConfig, Exit> check_config(const ConfigOptions& options,
                                                const std::function<void(const route::RouteTable&)>& inspect) {
  const auto config = load_config(options);
  if (!config) return failed(Exit::bad_input, config.error(), options.log);
  const auto kubeconfig = kubeconfig_for(*config);
  if (!kubeconfig) return failed(Exit::bad_input, kubeconfig.error(), options.log);
  const auto loop = event::Loop::create();
  if (!loop) return failed(Exit::failure, loop.error(), options.log);
  if (const auto tuned = tune(**loop, config->tuning); !tuned)
    return failed(Exit::bad_input, tuned.error(), options.log);
  route::SharedState shared(**loop, tunnel::Gateway::providers(nullptr));
  route::RouteTable table(shared, std::make_shared<const config::Config>(*config), *kubeconfig);
  await_names(**loop, table);
  if (const auto sound = table.check(); !sound) return failed(Exit::bad_input, sound.error(), options.log);
  if (inspect) inspect(table);

  std::string text;
  for (const auto& route : config->routes) {
    std::vector<IpAddress> addresses;
    addresses.reserve(route.binds.size());
    for (const auto& bind : route.binds) addresses.push_back(bind.address);
    text += join(relay::summarise(route, addresses, shared.local_addresses), "\n") + "\n\n";
  }
  if (const auto& gateway = config->gateway) text += fmt::format("agents connect to port {}\n\n", gateway->port);
  if (const auto& metrics = config->metrics) text += fmt::format("metrics are on port {}\n\n", metrics->port);
  if (config->has_kube_target()) text += kubeconfig->summary() + "\n\n";
  return CheckedConfig{.config = *config, .kubeconfig = *kubeconfig, .routes = text};
}

void declare_check(Command& command) {
  auto& options = command.runs(check, "Example:\n  towline check towline.toml");
  command.operand("FILE", &options.file, "The configuration");
  command.settings(config::command::kRun, &options.settings);
  command.common_flags();
}

}  // namespace towline::cli
