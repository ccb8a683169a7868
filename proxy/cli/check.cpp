#include "proxy/admin/instances.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/serve.hpp"
#include "proxy/server/tunnel_manager.hpp"
#include "proxy/upgrade/upgrade_check.hpp"

namespace towline::cli {
namespace {

struct HandoverOptions : CommonOptions {
  std::vector<std::string> command;
};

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

// The hidden command with which a running process asks this program whether it can take over.
Exit check_handover(const HandoverOptions& options) {
  print(upgrade::introduction(TOWLINE_VERSION));
  auto inner = parse_relay_command(options.command, "that command does not relay");
  if (!inner) return inner.error();
  if (const auto flags = parse_log_flags(inner->log); !flags) return fail(Exit::bad_input, flags.error());
  if (const auto name = admin::service_name(inner->instance.value_or("towline")); !name)
    return fail(Exit::bad_input, name.error());
  // The next program would end if it could not open its log. This one writes nothing to it: stderr is for the error.
  if (const auto opened = log::start({.level = log::Level::off, .json = false, .file = inner->log.file}); !opened)
    return fail(Exit::failure, opened.error());
  inner->log = {};
  const auto checked = check_config(*inner);
  if (!checked) return checked.error();
  const auto state = load_state(*inner, checked->config);
  if (!state) return state.error();
  const auto keys = server::TunnelManager::check(checked->config, state->directory, state->bindings);
  if (!keys) return fail(Exit::failure, keys.error());
  return print(upgrade::acceptance(checked->config, checked->ports, *keys));
}

}  // namespace

void declare_check(Command& command) {
  auto& options = command.runs(check, "Example:\n  towline check towline.toml");
  command.operand("FILE", &options.file, "The configuration");
  command.settings(config::command::kRun, &options.settings);
  command.common_flags();
}

void declare_check_handover(Command& command) {
  command.optional_operand("COMMAND", &command.runs(check_handover).command, "");
  command.starts_own_log();  // it has to introduce itself before anything can fail
}

}  // namespace towline::cli
