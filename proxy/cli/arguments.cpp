// The only file that includes CLI11, which is slow to compile.
#include "proxy/cli/arguments.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "config/settings.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/token_text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/server/upgrade_check.hpp"

namespace towline::cli {
namespace {

using config::RawValue;
using config::Setting;

constexpr std::string_view kForwardExamples = R"(Examples:
  towline forward wsl                               on Windows: the default WSL distro
  towline forward 172.29.77.2                       ports 6443, 8132 and 17070
  towline forward 10.0.0.4 10.0.0.5 --preset k0s    two controllers, in turn
  towline forward kube:lab/web -p 8443:443          a Service, through the API server
  towline forward 172.29.77.2 -p 53,53/udp          TCP and UDP
  towline forward 172.29.77.2 -p 8000-8009          a range
  towline forward 172.29.77.2 -p 8472/vxlan         the pod traffic of a node
  towline forward controller.lan -p 16443:6443 --allow 192.168.1.0/24)";

constexpr std::string_view kTunnelExamples = R"(Example:
  towline gateway --preset k0s                                 on the host that workers can reach
  towline invite office --address example.org > office.token   there too; then copy the file
  towline agent --token-file office.token --preset k0s         beside the controller
  towline agents                                               on the gateway, to see who has joined
  towline revoke office                                        there too, to end it)";

constexpr std::string_view kBootstrapExamples = R"(Examples:
  towline bootstrap juju --address 192.168.1.20 -- juju bootstrap mycloud lab
  towline bootstrap k0s --address 192.168.1.20 --to wsl --config k0s.yaml -- \
      wsl -u root k0s controller --config k0s.yaml)";

constexpr const char* kVersionLine = "towline " TOWLINE_VERSION;

// The help group of bootstrap's own flags. canonical() leaves them out, since they do not configure the relay.
constexpr const char* kBootstrapGroup = "Bootstrap";

// The sections in which setting flags store their values. Which sections the command uses is known only after parsing.
struct RawFlags {
  config::RawSection& process;
  config::RawSection gateway;
  config::RawRoute route;
};

CLI::Option* add_values(CLI::App& app, std::string_view names, std::string_view origin, std::vector<RawValue>& out,
                        const std::string& help) {
  const auto store = [&out, origin](const CLI::results_t& texts) {
    out.clear();
    for (const auto& text : texts) out.push_back({.text = text, .origin = std::string(origin)});
    return true;
  };
  return app.add_option(std::string(names), store, help);
}

void add_setting(CLI::App& app, const Setting& setting, const Setting::Wording& wording, std::vector<RawValue>& out) {
  const std::string flag(setting.flag);
  const auto help = fmt::format(fmt::runtime(wording.help), setting.default_value);
  if (setting.shape == Setting::Shape::turns_on || setting.shape == Setting::Shape::turns_off) {
    const RawValue value{.text = setting.shape == Setting::Shape::turns_on ? "true" : "false", .origin = flag};
    app.add_flag_callback(flag, [&out, value] { out = {value}; }, help);
    return;
  }
  auto* option = add_values(app, flag, setting.long_flag(), out, help)->option_text(std::string(wording.value_name));
  if (setting.shape == Setting::Shape::list) option->take_all();
  if (setting.long_flag().empty()) option->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args();
}

// Adds the flag of each setting that `command` has.
void add_settings(CLI::App& app, config::command::Set command, RawFlags& raw) {
  for (const auto& setting : config::settings()) {
    if ((setting.commands & command) == 0 || setting.flag.empty()) continue;
    Setting::Wording wording{.commands = command, .value_name = setting.value_name, .help = setting.help};
    for (const auto& special : setting.wordings) {
      if ((special.commands & command) != 0) wording = special;
    }
    config::RawSection* section = &raw.route;
    if (setting.is_in(config::Section::top_level)) section = &raw.process;
    if (setting.is_in(config::Section::gateway)) section = &raw.gateway;
    add_setting(app, setting, wording, (*section)[setting.key]);
  }
}

void add_common_flags(CLI::App& app, Invocation& invocation) {
  auto& log = invocation.log;
  app.add_option("--log-level", log.level, "debug, info, warning, error or off (default: info)")->option_text("LEVEL");
  app.add_option("--log-format", log.format, "text or json (default: text)")->option_text("FORMAT");
  app.add_option("--log-file", log.file, "Log to a rotating file instead of stderr")->option_text("FILE");
  app.add_option("--state-dir", invocation.state_dir, "Where a tunnel's keys are kept (default: with the user's)")
      ->option_text("DIR");
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help, Invocation& invocation,
                      Exit (*command)(const Invocation&)) {
  auto& added = *app.add_subcommand(name, help);
  added.callback([&invocation, command] { invocation.command = command; });
  return added;
}

void add_service_commands(CLI::App& app, Invocation& invocation) {
  auto& flags = invocation.service;
  auto& service = *app.add_subcommand("service", "Install, list or remove towline as a service");
  auto& install =
      add_command(service, "install", "Run a command at boot, or for wsl at logon", invocation, install_service);
  auto& uninstall = add_command(service, "uninstall", "Remove all that install made", invocation, uninstall_service);
  auto& list =
      add_command(service, "list", "Show the installed services, and whether they run", invocation, list_services);
  list.add_flag("--json", invocation.json, "Print JSON");
  list.footer("Example:\n  towline service list");
  add_common_flags(list, invocation);
  auto& run = add_command(service, "run", "How Windows starts an installed service", invocation, run_service);
  run.group("")->add_flag("--worker", flags.worker);
  install.add_option("COMMAND", flags.arguments, "After --: forward, gateway, agent or run, with its arguments")
      ->take_all()
      ->option_text(" ");
  install.add_flag("--public", flags.public_networks, "Open the Windows firewall on Public networks too");
  install.add_flag("--force", invocation.force, "Also if that cuts streams of the running service");
  install.footer(
      "Examples:\n  towline service install -- forward wsl --preset k0s\n"
      "  towline service install --name lab -- run towline.toml");
  uninstall.footer("Example:\n  towline service uninstall --name lab");
  service.footer("Example:\n  towline service install -- forward 172.29.77.2");
  for (auto* command : {&install, &uninstall, &run}) {
    command->add_option("--name", flags.name, "Tells several services apart")->option_text("NAME");
  }
  for (auto* command : {&install, &uninstall}) {
    command->add_flag("--dry-run", flags.dry_run, "Print what would be done, and do nothing");
    add_common_flags(*command, invocation);
  }
}

void add_tunnel_commands(CLI::App& app, Invocation& invocation, RawFlags& raw) {
  auto& gateway =
      add_command(app, "gateway", "Expose the ports of controllers whose agents dial in", invocation, serve);
  add_settings(gateway, config::command::kGateway, raw);

  auto& invitation =
      add_command(app, "invite", "Print a token with which an agent joins this gateway", invocation, invite);
  auto& revocation = add_command(app, "revoke", "Cut an agent off from this gateway", invocation, revoke);
  invitation.add_option("--address", invocation.invitation.address, "Where the agent can reach the gateway (required)")
      ->option_text("HOST[:PORT]");
  invitation.add_option("--expires", invocation.invitation.expires, "How long the token can be used (default: 24h)")
      ->option_text("TIME");
  invitation.add_flag("--same-cluster", invocation.invitation.same_cluster,
                      "It takes turns with the agents that the target `agent` leads to");
  for (auto* command : {&invitation, &revocation})
    command->add_option("NAME", invocation.invitation.name, "The agent's name")->required()->option_text(" ");
  auto& listing =
      add_command(app, "agents", "Show this gateway's agents, and when each was last seen", invocation, agents);
  listing.add_flag("--json", invocation.json, "Print JSON");
  for (auto* command : {&invitation, &revocation, &listing}) {
    command->add_option("--name", invocation.instance, "Which service, if several gateways are installed")
        ->option_text("SERVICE");
  }

  auto& agent =
      add_command(app, "agent", "Offer a controller's ports to a gateway, by dialling out", invocation, serve);
  add_settings(agent, config::command::kAgent, raw);
  for (auto* command : {&gateway, &invitation, &revocation, &listing, &agent}) {
    add_common_flags(*command, invocation);
    command->footer(std::string(kTunnelExamples));
  }
}

void add_cluster_commands(CLI::App& app, Invocation& invocation, RawFlags& raw) {
  auto& flags = invocation.cluster;
  auto& examine = add_command(app, "doctor", "Check that a controller works from this host", invocation, doctor);
  examine.add_option("ADDR", flags.address, "The relay's address or name")->required()->option_text(" ");
  add_settings(examine, config::command::kDoctor, raw);
  examine
      .add_option("--for", flags.uses,
                  "Fail only for kubectl, join, logs, pods, juju or talosctl; repeats (default: any)")
      ->take_all()
      ->allow_extra_args(false)
      ->option_text("USE");
  examine.add_flag("--json", invocation.json, "Print JSON");
  examine.footer(
      "Run it where the worker or client is. Example:\n  towline doctor 192.168.1.20 --kubeconfig admin.conf");

  auto& edit = add_command(app, "rewrite", "Point a cluster's or a client's file at the relay", invocation, rewrite);
  edit.add_option("FILE", invocation.file, "The file, or - for stdin")->required()->option_text(" ");
  auto& start = add_command(app, "bootstrap", "Relay while a command sets a controller up", invocation, bootstrap);
  start.add_option("KIND", flags.kind, "juju, k0s or kubeadm")->required()->option_text(" ");
  start.add_option("COMMAND", flags.command, "After --: the command, with its arguments")->take_all()->option_text(" ");
  for (auto* command : {&edit, &start}) {
    command->add_option("--address", flags.address, "Where workers and clients reach the relay (required)")
        ->option_text("HOST[:PORT]");
  }
  edit.add_flag("--in-place", flags.in_place, "Change the file, and keep a backup, instead of printing it");
  add_settings(edit, config::command::kRewrite, raw);
  edit.add_option("--controller", flags.controller, "Of Juju's (default: the current one)")->option_text("NAME");
  edit.footer(
      "It knows the configuration of k0s, k0sctl, kubeadm, k3s, RKE2, kind, Talos and microk8s; a kubeconfig and a\n"
      "talosconfig; a k0s join token; and Juju's controllers.yaml. Example:\n  towline rewrite k0s.yaml --address "
      "192.168.1.20 --in-place");

  add_values(start, "--to", "--to", raw.route["to"], "The controller, as for forward; required for k0s and kubeadm")
      ->take_all()
      ->option_text("TARGET");
  start.add_option("--config", flags.config, "Rewritten first (default: the command's own --config)")
      ->option_text("FILE");
  start.add_flag("--once", flags.once, "Exit when the command has succeeded");
  start.add_flag("--dry-run", flags.dry_run, "Print the plan, and do nothing");
  for (auto* option : start.get_options()) option->group(kBootstrapGroup);
  add_settings(start, config::command::kBootstrap, raw);
  start.footer(std::string(kBootstrapExamples));
  for (auto* command : {&examine, &edit, &start}) add_common_flags(*command, invocation);
}

void add_operator_commands(CLI::App& app, Invocation& invocation) {
  auto& show = add_command(app, "status", "Show a running relay's routes, targets and load", invocation, status);
  show.add_flag("--json", invocation.json, "Print JSON");
  show.add_flag("--watch", invocation.watch, "Show it again every second");
  show.footer("Examples:\n  towline status --watch\n  sudo towline status --name lab --json");
  auto& again = add_command(app, "reload", "Have a running relay read its file again", invocation, reload);
  again.footer("No stream is cut, and a bad file changes nothing. Example:\n  towline reload");
  auto& replace =
      add_command(app, "upgrade", "Have a running relay become the program now at its path", invocation, upgrade);
  replace.add_flag("--force", invocation.force, "Also if that cuts streams");
  replace.footer(
      "Streams go on. A bad program or file, or a stream that cannot be carried, changes nothing. Not on Windows.\n"
      "Example:\n  sudo towline upgrade");
  auto& list = add_command(app, "streams", "Show a running relay's open streams", invocation, streams);
  list.add_flag("--json", invocation.json, "Print JSON");
  list.footer("Example:\n  towline streams");
  auto& reset = add_command(app, "close", "Reset streams", invocation, close_streams);
  reset.add_option("ID", invocation.operands, "As streams shows it; repeats")->required()->take_all()->option_text(" ");
  reset.footer("Example:\n  towline close 17");
  auto& spare = add_command(app, "drain", "Send no new streams to a target", invocation, drain);
  spare.add_option("TARGET", invocation.operands, "As status shows it, or its host alone")
      ->required()
      ->take_all()
      ->option_text(" ");
  spare.add_flag("--undo", invocation.undo, "Send it new streams again");
  spare.footer("Open streams stay. Examples:\n  towline drain 10.0.0.5\n  towline drain 10.0.0.5 --undo");
  auto& level = add_command(app, "log-level", "Show or change how much a running relay logs", invocation, log_level);
  level.add_option("LEVEL", invocation.new_log_level, "debug, info, warning, error or off")->option_text(" ");
  level.footer("Example:\n  towline log-level debug");
  add_command(app, server::kCheckCommand, "", invocation, check_handover)
      .group("")
      ->add_option("COMMAND", invocation.operands)
      ->take_all();
  for (auto* command : {&show, &again, &replace, &list, &reset, &spare, &level}) {
    command->add_option("--name", invocation.instance, "Which one, by name or pid, if several run")
        ->option_text("NAME");
    add_common_flags(*command, invocation);
  }
  for (const auto* name : {"forward", "bootstrap", "gateway", "agent", "run"}) {
    app.get_subcommand(name)
        ->add_option("--name", invocation.instance, "For status, reload and the like (default: towline)")
        ->option_text("NAME");
  }
}

void describe(CLI::App& app, Invocation& invocation, RawFlags& raw) {
  app.get_formatter()->column_width(32);
  app.allow_extras()->allow_windows_style_options(false)->require_subcommand(0, 1);
  app.option_defaults()->take_last()->disable_flag_override();

  auto& forward = add_command(app, "forward", "Relay ports to one or more controllers", invocation, serve);
  add_settings(forward, config::command::kForward, raw);
  forward.footer(std::string(kForwardExamples));
  add_cluster_commands(app, invocation, raw);
  add_tunnel_commands(app, invocation, raw);

  auto& run = add_command(app, "run", "Relay the routes of a TOML file", invocation, serve);
  auto& verify = add_command(app, "check", "Validate a TOML file, and print its routes", invocation, check);
  for (auto* command : {&run, &verify}) {
    command->add_option("FILE", invocation.file, "The configuration")->required()->option_text(" ");
    command->footer(fmt::format("Example:\n  towline {} towline.toml", command->get_name()));
    add_settings(*command, config::command::kRun, raw);
  }
  for (auto* command : {&forward, &run, &verify, &app}) add_common_flags(*command, invocation);
  add_operator_commands(app, invocation);
  add_service_commands(app, invocation);
  auto& help = *app.add_subcommand("help", "Show a command's flags and examples");
  help.add_option("COMMAND", invocation.operands, "Without it, the commands are listed")->take_all()->option_text(" ");
  help.footer("Example:\n  towline help forward");
  add_command(app, "version", "Print the version", invocation, [](const Invocation& /*none*/) {
    return print(fmt::format("{}\n", kVersionLine));
  }).footer("Example:\n  towline version");
  app.set_version_flag("--version", kVersionLine, "Print the version and exit");
  app.footer("Start with:\n  towline forward CONTROLLER-ADDRESS");
}

const CLI::App& chosen_command(const CLI::App& app) {
  const auto* chosen = &app;
  while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
  return *chosen;
}

std::string see_help(const CLI::App& command) {
  std::string words;
  for (const auto* level = &command; level != nullptr; level = level->get_parent())
    words.insert(0, level->get_name() + " ");
  return fmt::format("See `{}--help`.", words);
}

bool is_secret(std::string_view flag) {
  return std::ranges::any_of(config::settings(),
                             [flag](const Setting& each) { return each.is_secret && each.long_flag() == flag; });
}

// Rebuilds the command and its flags in one standard spelling, for a service to run with. Leaves out FILE, --log-file,
// --state-dir, --name, secrets and bootstrap's own flags.
std::vector<std::string> canonical(const CLI::App& app, const CLI::App& command) {
  std::vector<std::string> words{command.get_name()};
  for (const auto* level : {&app, &command}) {
    for (const auto* option : level->get_options()) {
      const auto name = option->get_name();
      if (name == "FILE" || name == "--log-file" || name == "--state-dir" || name == "--name" || is_secret(name) ||
          option->get_group() == kBootstrapGroup)
        continue;
      for (const auto& value : option->results()) {
        if (option->nonpositional()) words.push_back(name);
        if (option->get_expected_min() > 0) words.push_back(value);
      }
    }
  }
  return words;
}

// COMMAND is another command line, which may well have a --token.
Result<void> refuse_misplaced_tokens(const CLI::App& app) {
  for (const auto* level = &chosen_command(app); level != nullptr; level = level->get_parent()) {
    for (const auto* option : level->get_options()) {
      const auto name = option->get_name();
      if (name == "--token" || name == "COMMAND") continue;
      for (const auto& value : option->results()) {
        if (auto done = refuse_token(name, value); !done) return done;
      }
    }
  }
  return {};
}

std::string reworded(std::string_view mismatch) {
  if (mismatch.ends_with("missing")) return fmt::format("{} needs a value", split(mismatch, ':').front());
  if (mismatch.ends_with("override")) return fmt::format("--{} takes no value", split(mismatch, ' ').front());
  return std::string(mismatch);
}

Problem unexpected_word(const CLI::App& command, const std::string& word) {
  std::vector<std::string> known;
  std::string_view what = "unexpected argument";
  if (word.starts_with('-')) {
    what = "unknown flag";
    for (const auto* option : command.get_options()) {
      for (const auto& name : option->get_lnames()) known.push_back("--" + name);
    }
  } else {
    for (const auto* child : command.get_subcommands({})) known.push_back(child->get_name());
    if (!known.empty()) what = "unknown command";
  }
  const auto name = word.substr(0, word.find('='));
  auto hint = suggestion(name, known);
  if (hint.empty() && command.get_name() == "install") hint = "The service's own command and flags go after --. ";
  if (hint.empty() && command.get_name() == "bootstrap") hint = "The command and its own flags go after --. ";
  return {.what = fmt::format("{} {}", what, quote(name)), .fix = hint + see_help(command)};
}

// The shell makes two or three words of `-p 30000 - 32767`.
void join_ranges(std::vector<std::string>& words) {
  for (std::size_t at = 1; at < words.size() && words[at - 1] != "--"; ++at) {
    if (words[at - 1] != "-p" && words[at - 1] != "--port") continue;
    auto joined = words[at];
    for (auto last = at + 1; last < std::min(at + 3, words.size()); ++last) {
      joined += " " + words[last];
      const auto map = config::parse_port_map(split(joined, ',').back());
      if (!map || !map->is_range() || words[last].contains(',')) continue;
      words[at] = joined;
      words.erase(words.begin() + static_cast<std::ptrdiff_t>(at + 1),
                  words.begin() + static_cast<std::ptrdiff_t>(last + 1));
      break;
    }
  }
}

Exit print_help(const CLI::App& app, const std::vector<std::string>& words) {
  const auto* command = &app;
  std::string above;
  for (const auto& word : words) {
    const auto found = command->get_subcommands([&](const CLI::App* each) { return each->get_name() == word; });
    if (found.empty()) return fail(Exit::bad_input, unexpected_word(*command, word));
    above += (above.empty() ? "" : " ") + command->get_name();
    command = found.front();
  }
  const auto name = above.empty() ? command->get_name() : fmt::format("{} {}", above, command->get_name());
  return print(app.get_formatter()->make_help(command, name, CLI::AppFormatMode::Normal));
}

}  // namespace

std::expected<Invocation, Exit> parse_arguments(std::vector<std::string> arguments) {
  Invocation invocation;
  invocation.arguments = arguments;
  RawFlags raw{.process = invocation.settings.process, .gateway = {}, .route = {}};
  auto& route = raw.route;
  CLI::App app("Makes a Kubernetes or Juju controller behind a NAT reachable.", "towline");
  describe(app, invocation, raw);
  join_ranges(arguments);
  std::ranges::reverse(arguments);  // CLI11 takes them from the back
  std::optional<Problem> mistake;
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return std::unexpected(print(app.help()));
  } catch (const CLI::CallForVersion& version) {
    return std::unexpected(print(fmt::format("{}\n", version.what())));
  } catch (const CLI::ArgumentMismatch& error) {
    mistake = Problem{.what = reworded(error.what()), .fix = see_help(chosen_command(app))};
  } catch (const CLI::ParseError& error) {
    mistake = Problem{.what = error.what(), .fix = see_help(chosen_command(app))};
  }
  auto extra = app.remaining(true);
  std::erase(extra, "--");
  if (!extra.empty()) mistake = unexpected_word(chosen_command(app), extra.front());
  if (const auto placed = refuse_misplaced_tokens(app); !placed) mistake = placed.error();
  if (!mistake && app.got_subcommand("help")) return std::unexpected(print_help(app, invocation.operands));
  if (!mistake && invocation.command == nullptr) {
    mistake = Problem{.what = "no command given",
                      .fix = (app.got_subcommand("service") ? "Say install, list or uninstall. "
                                                            : "Try `towline forward CONTROLLER-ADDRESS`. ") +
                             see_help(chosen_command(app))};
  }
  if (mistake) return std::unexpected(fail(Exit::bad_input, *mistake));
  route.agent = app.got_subcommand("agent");
  if (app.got_subcommand("gateway")) {
    invocation.settings.gateway = raw.gateway;
    if (route["to"].empty()) route["to"] = {{.text = "agent", .origin = ""}};
  }
  if (app.got_subcommand("forward") || app.got_subcommand("doctor") || app.got_subcommand("bootstrap") ||
      invocation.settings.gateway || route.agent)
    invocation.settings.routes.push_back(std::move(route));
  invocation.canonical = canonical(app, chosen_command(app));
  return invocation;
}

}  // namespace towline::cli
