#include "proxy/service/service.hpp"

#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/plan.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/serve.hpp"
#include "proxy/discovery/wsl_guest.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/wsl_doctor/wsl_doctor.hpp"

namespace towline::cli {
namespace {

struct ServiceOptions : CommonOptions {
  std::string name = "towline";
  bool dry_run = false;
};

struct InstallOptions : ServiceOptions {
  std::vector<std::string> command;
  bool keep_credentials = false;
  bool public_networks = false;
  bool force = false;
};

struct FirewallOptions : ServiceOptions {
  std::string program;
  std::vector<std::string> rules;
};

struct HostOptions : ServiceOptions {
  bool worker = false;
};

std::filesystem::path absolute(const std::string& path) {
  std::error_code ignored;
  // MinGW's absolute() turns \\server\share into a path on the current drive.
  const bool as_it_is = path.empty() || path.starts_with(R"(\\)") || path.starts_with("//");
  return as_it_is ? to_path(path) : std::filesystem::absolute(to_path(path), ignored);
}

std::set<config::WslTarget> guests_of(const config::Config& config) {
  std::set<config::WslTarget> guests;
  for (const auto& route : config.routes) {
    for (const auto& target : route.targets) {
      if (const auto* guest = std::get_if<config::WslTarget>(&target.spec); guest != nullptr && !route.agent)
        guests.insert(*guest);
    }
  }
  return guests;
}

// A new service may wait for its distro, but a mistyped name must not cost a service that runs.
std::optional<Problem> find_missing_distro(const config::Config& config) {
  for (const auto& guest : guests_of(config)) {
    const auto distro = discovery::wsl::find_distro(guest.distro);
    if (distro) continue;
    const auto& cause = distro.error().problem;
    return Problem{.what = cause.what,
                   .fix = fmt::format("{}\nTo replace the running service all the same, give --force.{}", cause.fix,
                                      admin::kUnchanged)};
  }
  return std::nullopt;
}

void examine_guests(const config::Config& config) {
  for (const auto& guest : guests_of(config)) {
    const auto report =
        wsl_doctor::examine({.guest = guest, .ports = config.ports_to(guest), .version = TOWLINE_VERSION});
    if (report) print(fmt::format("\ntowline doctor {}:\n{}\n", printable(guest.name()), report->text()));
  }
}

// Runs the plan's steps, or only prints them for a dry run, and reports the result. `outcome` is the success message,
// without its full stop. The WSL guests of `config` are examined once the service has started.
Exit carry_out(const service::InstallPlan& plan, bool dry_run, const std::string& outcome,
               const config::Config& config = {}) {
  using State = admin::Readiness::State;
  if (const auto done = run_steps(plan, dry_run); done != Exit::success) return done;
  std::string notes;
  for (const auto& note : plan.notes) notes += indented(note);
  const auto [state, reason] = plan.await_service && !dry_run ? plan.await_service() : admin::Readiness();
  if (!dry_run) examine_guests(config);
  if (state == State::ready) return print((dry_run ? "Nothing was changed" : outcome) + ".\n" + notes);
  const auto printed = print(notes);
  if (state == State::failed) {
    return fail(Exit::failure, {.what = fmt::format("{}, but cannot work: {}", outcome, reason),
                                .fix = "Mend that and install it again, or run `towline service uninstall`."});
  }
  warn({.what = fmt::format("{}, but is not ready: {}", outcome, reason), .fix = "It keeps trying."});
  return printed;
}

// Checks the links in the paths of kubeconfigs and token files, since their contents go to the service's account.
Result<void> check_links_of_secrets(const ServeOptions& inner, const CheckedConfig& checked) {
  std::vector<std::filesystem::path> paths;
  std::ranges::transform(checked.kubeconfig.files, std::back_inserter(paths), to_path);
  for (const auto& route : checked.config.routes) {
    if (!route.agent) continue;
    for (const auto& file : route.agent->token_files)
      paths.push_back(to_path(inner.file).parent_path() / to_path(trim(file.text)));
  }
  for (const auto& path : paths) {
    if (auto links = os::check_links(path); !links) return links;
  }
  return {};
}

// Loads the tunnel state for a service. The service's own enrolments come first, then those in --state-dir or in the
// state directory of the user who ran sudo.
std::expected<State, Exit> state_for_service(const std::string& name, ServeOptions inner,
                                             const config::Config& config) {
  if (!config.has_tunnel()) return State{};
  std::error_code ignored;
  if (const auto before_sudo = os::sudo_user_state_directory();
      inner.state_dir.empty() && std::filesystem::exists(before_sudo, ignored)) {
    inner.state_dir = path_text(before_sudo);
  }
  const auto own = tunnel::read_enrolments(service::service_state_directory(name, config));
  if (!own && os::is_privileged()) return failed(Exit::failure, own.error());
  return load_state(inner, config, own.value_or(std::vector<tunnel::Enrolment>()));
}

Exit install_service(const InstallOptions& options) {
  const auto name = admin::service_name(options.name);
  if (!name) return fail(Exit::bad_input, name.error());
  if (options.command.empty()) {
    return fail(Exit::bad_input, {.what = "the service has no command",
                                  .fix = "Put it after --, as in: towline service install -- forward 172.29.77.2"});
  }
  auto inner = parse_relay_command(options.command, "that command cannot be a service");
  if (!inner) return inner.error();
  if (inner->instance)
    return fail(Exit::bad_input, {.what = "a service's command takes no --name", .fix = "Put --name before the --."});
  if (const auto flags = parse_log_flags(inner->log); !flags) return fail(Exit::bad_input, flags.error());
  if (const auto links = os::check_links(to_path(inner->file)); !links) return fail(Exit::failure, links.error());
  const auto checked = check_config(*inner);
  if (!checked) return checked.error();
  if (const auto links = check_links_of_secrets(*inner, *checked); !links) return fail(Exit::failure, links.error());
  if (inner->state_dir.empty()) inner->state_dir = options.state_dir;
  const auto state = state_for_service(*name, *inner, checked->config);
  if (!state) return state.error();
  const auto command = join(inner->canonical, " ");
  if (*name != "towline") inner->canonical.insert(inner->canonical.end(), {"--name", *name});
  const service::ServiceSpec spec{.name = *name,
                                  .arguments = inner->canonical,
                                  .file = absolute(inner->file),
                                  .log_file = absolute(inner->log.file),
                                  .config = checked->config,
                                  .user_state = state->directory,
                                  .bindings = state->bindings,
                                  .kubeconfig = checked->kubeconfig,
                                  .keep_credentials = options.keep_credentials,
                                  .public_networks = options.public_networks,
                                  .force = options.force};
  auto plan = service::plan_install(spec);
  if (!plan) return fail(Exit::bad_input, plan.error());
  for (const auto& running : admin::find_instances(*name)) {
    if (running.address.name != *name || !running.answer) continue;
    if (running.info.is_service) service::plan_lost_ports(*plan, running, spec);
    if (running.info.is_service && !spec.force && !plan->obstacle) plan->obstacle = find_missing_distro(spec.config);
    if (!running.info.command.starts_with(command))
      plan->notes.push_back(fmt::format("Until now, {} ran: {}\nFor a second service, give --name before the --.",
                                        *name, running.info.command));
  }
  return carry_out(*plan, options.dry_run, fmt::format("{} is installed", *name), spec.config);
}

Exit uninstall_service(const ServiceOptions& options) {
  const auto name = admin::service_name(options.name);
  if (!name) return fail(Exit::bad_input, name.error());
  const auto plan = service::plan_uninstall(*name);
  if (plan.steps.empty()) return print(fmt::format("{} is not installed.\n", *name));
  return carry_out(plan, options.dry_run, fmt::format("{} is removed", *name));
}

template <service::Switch To>
Exit switch_service(const ServiceOptions& options) {
  const auto name = admin::service_name(options.name);
  if (!name) return fail(Exit::bad_input, name.error());
  const auto plan = service::plan_switch(*name, To);
  if (plan.steps.empty()) {
    return fail(Exit::failure, {.what = fmt::format("{} is not installed", *name),
                                .fix = "`towline service list` shows those that are; choose one with --name."});
  }
  return carry_out(plan, options.dry_run,
                   fmt::format("{} is {}", *name, To == service::Switch::start ? "started" : "stopped"));
}

Exit change_firewall(const FirewallOptions& options) {
  const auto name = admin::service_name(options.name);
  if (!name) return fail(Exit::bad_input, name.error());
  const auto done = service::change_firewall({.name = *name, .program = options.program, .rules = options.rules});
  return done ? Exit::success : fail(Exit::failure, done.error());
}

Exit list_services(const ListingOptions& options) {
  auto services = service::installed_services();
  std::map<std::string, admin::Instance> running;
  for (const auto& each : admin::list_instances()) {
    // A service does not answer an ordinary user, who then has only its name to go by.
    if (each.answer ? !each.info.is_service : !net::is_trusted_server(each.address)) continue;
    running.emplace(each.address.name, each);
    if (each.answer)
      services.try_emplace(each.address.name,
                           service::InstalledService{.command = each.info.command, .state_directory = {}});
  }
  auto list = Json::array();
  std::vector<Row> rows{{"NAME", "STATE", "PID", "VERSION", "COMMAND"}};
  for (const auto& [name, installed] : services) {
    const auto found = running.find(name);
    const bool runs = found != running.end();
    // On Windows, such a service does not even tell its name.
    const auto* otherwise = running.contains("") ? "unknown" : "stopped";
    const auto* state = runs ? "running" : otherwise;
    const auto version = runs ? found->second.info.version : "";
    const auto pid = runs ? Json(found->second.address.pid) : Json();
    list.push_back(
        {{"name", name}, {"state", state}, {"pid", pid}, {"version", version}, {"command", installed.command}});
    rows.push_back({name, state, runs ? json_text(pid) : "", version, installed.command});
  }
  if (options.json) return print(json_text(Json{{"services", list}}) + "\n");
  return print(list.empty() ? "No service is installed. See `towline service install --help`.\n"
                            : table_text(std::move(rows)));
}

Exit run_service(const HostOptions& options) {
  const auto name = admin::service_name(options.name);
  if (!name) return fail(Exit::bad_input, name.error());
  const auto code = service::run_service(*name, options.worker, [](std::vector<std::string> arguments) {
    const auto result = run_command_line(std::move(arguments), true);
    log::finish();  // Windows may end the process as soon as it hears that the service has stopped
    return static_cast<int>(result);
  });
  return code ? static_cast<Exit>(*code) : fail(Exit::failure, code.error());
}

void declare_service_name(Command& command, ServiceOptions& options) {
  command.option("--name", "NAME", &options.name, "Tells several services apart");
}

void declare_change(Command& command, ServiceOptions& options) {
  declare_service_name(command, options);
  command.flag("--dry-run", &options.dry_run, "Print what would be done, and do nothing");
  command.common_flags();
}

}  // namespace

void declare_service(Command& command) {
  command.footer("Example:\n  towline service install -- forward 172.29.77.2");
}

void declare_service_install(Command& command) {
  auto& options = command.runs(install_service,
                               "Examples:\n  towline service install -- forward wsl --preset k0s\n"
                               "  towline service install --name lab -- run towline.toml");
  command.optional_operand("COMMAND", &options.command, "After --: forward, gateway, agent or run, with its arguments");
  command.flag("--keep-credentials", &options.keep_credentials,
               "For kube: targets, copy your credentials, and make no ServiceAccount");
  command.flag("--public", &options.public_networks, "Open the Windows firewall on Public networks too");
  command.flag("--force", &options.force, "Also if that cuts streams, or drops a port that has any");
  declare_change(command, options);
}

void declare_service_uninstall(Command& command) {
  declare_change(command, command.runs(uninstall_service, "Example:\n  towline service uninstall --name lab"));
}

void declare_service_start(Command& command) {
  declare_change(command, command.runs(switch_service<service::Switch::start>, "Example:\n  towline service start"));
}

void declare_service_stop(Command& command) {
  declare_change(command,
                 command.runs(switch_service<service::Switch::stop>, "Example:\n  towline service stop --name lab"));
}

void declare_service_firewall(Command& command) {
  auto& options = command.runs(change_firewall);
  command.operand("PROGRAM", &options.program, "");
  command.optional_operand("RULE", &options.rules, "");
  declare_service_name(command, options);
}

void declare_service_list(Command& command) {
  auto& options = command.runs(list_services, "Example:\n  towline service list");
  command.flag("--json", &options.json, "Print JSON");
  command.common_flags();
}

void declare_service_run(Command& command) {
  auto& options = command.runs(run_service);
  command.flag("--worker", &options.worker, "");
  declare_service_name(command, options);
}

}  // namespace towline::cli
