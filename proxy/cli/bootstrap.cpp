#include <algorithm>

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/rewrite.hpp"
#include "proxy/cli/serve.hpp"
#include "proxy/cli/supervisor.hpp"
#include "proxy/cluster/distributions/juju.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/cluster/doctor/external_ips.hpp"
#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/event/program.hpp"
#include "proxy/kube/credentials.hpp"
#include "proxy/net/network.hpp"
#include "proxy/service/service.hpp"

namespace towline::cli {
namespace {

constexpr const char* kBootstrapExamples = R"(Examples:
  towline bootstrap juju --address 192.168.1.20 -- juju bootstrap mycloud lab
  towline bootstrap k0s --address 192.168.1.20 --to wsl --config k0s.yaml -- \
      wsl -u root k0s controller --config k0s.yaml)";

struct BootstrapOptions : ServeOptions {
  std::string kind;
  std::vector<std::string> command;
  std::string address;
  std::vector<std::string> targets;
  std::string cluster_file;
  bool once = false;
  bool dry_run = false;
};

using Planning = std::expected<void, Exit>;

std::unexpected<Exit> refuse(const Problem& found) {
  return failed(Exit::bad_input, found);
}

// The configuration file that `command` passes with --config or -c; empty if none. -c counts only after k0s or k0sctl,
// since it means something else to `sh` and `ssh`.
std::string config_named_in(const std::vector<std::string>& command) {
  bool in_k0s = false;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const auto& word = command[i];
    if (word.starts_with("--config=") || (in_k0s && word.starts_with("-c="))) return word.substr(word.find('=') + 1);
    if (i + 1 < command.size() && (word == "--config" || (in_k0s && word == "-c"))) return command[i + 1];
    const auto program = to_path(word).stem();
    in_k0s = in_k0s || program == "k0s" || program == "k0sctl";
  }
  return "";
}

bool shares_address(const config::RouteConfig& route, const IpAddress& address) {
  return std::ranges::any_of(route.binds, [&](const config::Bind& bind) {
    return bind.address == address || bind.address.is_any() || address.is_any();
  });
}

// The name of a running towline that already relays the whole route; nullopt if none has any of its ports. Fails if one
// has only some of the ports, or sends them elsewhere, with `fix` as the advice.
Result<std::optional<std::string>> find_running_relay(const config::RouteConfig& route, const std::string& fix) {
  for (const auto& instance : admin::find_instances("")) {
    const auto answer = instance.ask("routes", cluster::kStepLimit);
    std::map<std::string, std::set<std::string>> theirs;
    for (auto& [listen, targets] : admin::relayed_ports(answer.value_or(""))) {
      if (shares_address(route, listen.first)) theirs[listen.second] = std::move(targets);
    }
    const auto is_taken = [&](const config::PortMap& map) { return theirs.contains(map.text()); };
    if (route.reuse_port || std::ranges::none_of(route.ports, is_taken)) continue;
    for (const auto& map : route.ports) {
      std::set<std::string> wanted;
      for (const auto& target : route.targets) wanted.insert(target.text(map));
      if (theirs[map.text()] == wanted &&
          admin::has_target_error(answer.value_or(""), wanted, kube::kCredentialsRefused)) {
        return problem(
            fmt::format("{} relays port {} already, but {}", instance.address.name, map.text(),
                        kube::kCredentialsRefused),
            fmt::format("A service's account ends with its namespace. Remove that service, and run this again:\n"
                        "  towline service uninstall --name {}",
                        instance.address.name));
      }
      if (theirs[map.text()] == wanted) continue;
      return problem(fmt::format("{} runs already, and does not relay port {} to {}: it runs {}", instance.address.name,
                                 map.text(), route.targets_text(map), instance.info.command),
                     fix);
    }
    return instance.address.name;
  }
  return std::nullopt;
}

// Says why a cluster may be running at this port of the target. Empty if each of its addresses refuses connections.
std::string sign_of_cluster(const config::TargetConfig& target, const config::PortMap& map) {
  const auto* host = std::get_if<config::HostTarget>(&target.spec);
  const auto addresses = host != nullptr ? net::resolve(host->host, cluster::kStepLimit) : std::unexpected("");
  if (!addresses) return fmt::format("it is not known whether one runs at {}", target.text(map));
  for (const auto& address : *addresses) {
    const auto outcome =
        cluster::ask({.address = address, .port = target.port_for(map)}, host->host, "", cluster::kStepLimit);
    if (outcome.heard) return fmt::format("one answers at {}", target.text(map));
    if (outcome.error.kind() != Error::Kind::refused)
      return fmt::format("it is not known whether one runs at {} ({})", target.text(map),
                         cluster::silence_text(outcome));
  }
  return "";
}

// Fails unless each target refuses connections on each of the route's ports, which shows that no cluster runs there.
Result<void> check_no_cluster_runs(const config::RouteConfig& route, const std::string& file) {
  for (const auto& target : route.targets) {
    // Try every port: the API may not be on the expected one, and only the running cluster's configuration would tell.
    std::string sign;
    for (const auto& map : route.ports) {
      if (sign.empty() && map.is_single_tcp()) sign = sign_of_cluster(target, map);
    }
    if (sign.empty()) continue;
    return problem(
        fmt::format("{} has no spec.k0s.config, so the rewritten file would replace a running cluster's whole "
                    "configuration, and {}",
                    file, sign),
        "Paste the controller's /etc/k0s/k0s.yaml in under spec.k0s.config, and run this again.\n"
        "If there is nothing to keep, run `towline rewrite --in-place` on the file first. Nothing was changed.");
  }
  return {};
}

class Bootstrap {
 public:
  explicit Bootstrap(BootstrapOptions options) : options_(std::move(options)), kind_(lower(trim(options_.kind))) {
    for (const auto& target : options_.targets) route()["to"].push_back({.text = target, .origin = "--to"});
  }

  Exit run() {
    if (const auto planned = plan(); !planned) return planned.error();
    const auto checked = check_config(options_);
    if (!checked) return checked.error();
    const auto& route = checked->config.routes.front();
    if (const auto sound = check_cluster(*checked); !sound) return fail(Exit::bad_input, sound.error());
    const auto service = service_line(*checked);
    const auto running = find_running_relay(route, fix_for_taken_ports(service));
    if (!running && !options_.dry_run) return fail(Exit::failure, running.error());
    if (!running) warnings_.push_back(running.error());
    running_relay_ = running.value_or(std::nullopt);
    if (!running_relay_ && route.has_wsl_target()) {
      warnings_.push_back(
          {.what = "the Windows firewall may keep the guest and the workers from this relay",
           .fix = "If they time out, install it first, as administrator, and run this again:\n  " + service});
    }
    for (const auto& warning : warnings_) warn(warning);
    if (options_.dry_run) return print(describe(*checked, service));

    SupervisorOutcome outcome;
    const server::MakeTask start = [&](event::Loop& loop, std::function<void()> stop) {
      const auto ready = save_and_announce(*checked);
      return ready ? supervise(loop, supervisor_options(*checked, service), std::move(stop), outcome)
                   : std::unexpected(ready.error());
    };
    const auto served = running_relay_ ? run_alone(start) : serve_with(options_, start);
    const int status = outcome.code.value_or(0);
    if (outcome.code == 0 && !outcome.answered) {
      return fail(
          Exit::failure,
          {.what = "the command ended with exit code 0, but no controller has answered through the relay",
           .fix = "Read what the command has printed, and check the relay's target. If the controller only needs "
                  "longer to start, raise --hold."},
          options_.log);
    }
    if (status == 0) return served;
    return fail(static_cast<Exit>(status),
                {.what = fmt::format("the command ended with exit code {}", status),
                 .fix = fmt::format("{}Mend what the command reports, and run this again.",
                                    running_relay_ ? "" : "The relay has stopped. ")},
                options_.log);
  }

 private:
  config::PortMap& api() { return ports_.front().map; }
  config::RawRoute& route() { return options_.settings.routes.front(); }

  Planning plan() {
    const std::vector<std::string> kinds(kBootstrapKinds.begin(), kBootstrapKinds.end());
    if (std::ranges::count(kinds, kind_) == 0) {
      const auto by_hand = fmt::format(
          "Choose from {}. For {}, run `towline forward CONTROLLER --preset {}`, and `towline rewrite` on its "
          "configuration.",
          join(kinds), kind_, kind_);
      return refuse({.what = fmt::format("{} cannot be bootstrapped", quote(options_.kind)),
                     .fix = config::parse_preset(kind_)
                                ? by_hand
                                : fmt::format("{}Choose from {}.", suggestion(kind_, kinds), join(kinds))});
    }
    const auto address = parse_relay_address(options_.address, "--address");
    if (!address) return refuse(address.error());
    address_ = *address;
    if (options_.command.empty())
      return refuse({.what = "there is no command to run", .fix = "Put it after --. See `towline bootstrap --help`."});
    std::ranges::transform(config::parse_preset(kind_).value_or(std::vector<config::PortMap>()),
                           std::back_inserter(ports_), cluster::usual_port);
    if (auto planned = kind_ == "juju" ? plan_juju() : plan_kubernetes(); !planned) return planned;
    add_ports();
    return {};
  }

  Planning plan_juju() {
    if (!options_.cluster_file.empty())
      return refuse(
          {.what = "--config is for k0s and kubeadm", .fix = "Give Juju's own --config in its command, after --."});
    auto juju = cluster::plan_juju_bootstrap(options_.command, address_);
    if (!juju) return refuse(juju.error());
    options_.command = juju->command;
    warnings_ = juju->warnings;
    api() = {.listen = address_.port.value_or(juju->port), .target = juju->port};
    if (route()["to"].empty()) route()["to"].push_back({.text = juju->target(), .origin = ""});
    juju_ = *juju;
    auto& flags = options_.settings.process;
    const auto chosen = cluster::choose_context(
        juju->cloud, {.kubeconfig = flags.text("kubeconfig"), .context = flags.text("context")});
    // With --to, the context only serves a check, which then warns.
    if (!chosen) return options_.targets.empty() ? Planning(refuse(chosen.error())) : Planning();
    for (const auto& [key, value] :
         {std::pair("kubeconfig", chosen->kubeconfig), std::pair("context", chosen->context)}) {
      if (flags[key].empty() && !value.empty()) flags[key].push_back({.text = value, .origin = ""});
    }
    return {};
  }

  Planning plan_kubernetes() {
    if (route()["to"].empty())
      return refuse({.what = "--to is required",
                     .fix = "Say where the controller will run, as in --to wsl or --to 172.29.77.2."});
    api() = {.listen = address_.port.value_or(cluster::kApiPort), .target = cluster::kApiPort};
    const auto file = options_.cluster_file.empty() ? config_named_in(options_.command) : options_.cluster_file;
    if (file == "-" && !options_.cluster_file.empty())
      return refuse({.what = "--config needs a file, not stdin", .fix = "Name the file."});
    std::error_code ignored;
    if (options_.cluster_file.empty() && !std::filesystem::is_regular_file(to_path(file), ignored)) {
      warnings_.push_back(
          {.what = file.empty() ? "no configuration is named, so none is rewritten"
                                : fmt::format("the command's {} is no file here, so it is not rewritten", quote(file)),
           .fix = fmt::format(
               "The controller must certify and advertise {}. If it does not yet, give --config FILE before --.",
               address_.host)});
      return {};
    }
    const auto target = config::parse_target(route()["to"].front().text);
    auto file_rewrite = plan_rewrite({.file = file,
                                      .address = address_,
                                      .context = "",
                                      .controller = "",
                                      .for_wsl = target && std::holds_alternative<config::WslTarget>(*target),
                                      .wsl_addresses = {}});
    if (!file_rewrite) return std::unexpected(file_rewrite.error());
    if (file_rewrite->after.configures != kind_)
      return refuse({.what = fmt::format("{} is not a configuration of {}", file, kind_),
                     .fix = "Check the file, and the word after `bootstrap`."});
    warnings_ = file_rewrite->after.warnings;
    for (auto& port : ports_) {
      if (file_rewrite->after.ports.contains(port.role)) port.map = file_rewrite->after.ports.at(port.role);
    }
    if (const auto read = config_named_in(options_.command);
        !read.empty() && to_path(read).filename() != to_path(file).filename())
      warnings_.push_back({.what = fmt::format("the command reads {}, but {} is rewritten", quote(read), quote(file)),
                           .fix = "Check that they are one file."});
    rewrite_ = std::move(*file_rewrite);
    return {};
  }

  void add_ports() {
    std::vector<std::string> texts;
    bool as_preset = true;
    for (const auto& [map, role, named] : ports_) {
      const bool equal = map.listen == map.target_port();
      texts.push_back(equal ? std::to_string(map.listen) : fmt::format("{}:{}", map.listen, map.target_port()));
      as_preset = as_preset && equal && cluster::usual_port(map).role == role &&
                  (role != &cluster::kApiServer || map.listen == cluster::kApiPort);
    }
    port_words_ = {as_preset ? "--preset" : "-p", as_preset ? kind_ : join(texts, ",")};
    route()[as_preset ? "preset" : "ports"].push_back({.text = port_words_.back(), .origin = ""});
  }

  [[nodiscard]] Result<void> check_equal_ports(const config::RouteConfig& checked) const {
    const auto port = ports_.front().map.target_port();
    for (const auto& map : checked.ports) {
      const auto target = checked.targets.front().port_for(map);
      if (map.is_udp() || (map.listen == port) == (target == port)) continue;
      return problem(fmt::format("port {} would lead to {}, but Juju always dials the controller's own api-port",
                                 map.listen, target),
                     fmt::format("Use {} on both sides. For another port, give juju --config api-port=PORT.", port));
    }
    return {};
  }

  Result<void> check_cluster(const CheckedConfig& checked) {
    const auto& relayed = checked.config.routes.front();
    if (rewrite_ && rewrite_->after.replaces_cluster_config) return check_no_cluster_runs(relayed, rewrite_->file);
    if (!juju_) return {};
    if (auto equal = check_equal_ports(relayed); !equal) return equal;
    const auto kubeconfig =
        checked.config.has_kube_target() ? checked.kubeconfig : kube::load_kubeconfig(checked.config.kube);
    if (const auto& theirs = juju_->cloud.server; kubeconfig && theirs && kubeconfig->server != *theirs) {
      warnings_.push_back({.what = fmt::format("the context leads to {}, but Juju has the cloud at {}",
                                               kubeconfig->server.address.text(), theirs->address.text()),
                           .fix = "Stop now, unless both addresses lead to one cluster."});
    }
    if (!juju_->makes_external_ip) return {};
    const auto claim =
        kubeconfig ? cluster::find_claim_on_external_ips(*kubeconfig) : std::unexpected(kubeconfig.error());
    if (!claim) {
      warnings_.push_back(
          {.what = "kube-proxy's mode is not known: " + claim.error().what,
           .fix = fmt::format("If it is IPVS, stop now: each node would take {} for its own.", address_.host)});
    }
    if (!claim || claim->empty()) return {};
    return problem(
        fmt::format("{}, so a node would take the Service's external IP, {}, for its own", *claim, address_.host),
        "Give juju --config controller-external-name=NAME, with a DNS name of this host;\nor --config "
        "controller-service-type=cluster, with which juju itself does without the relay.");
  }

  // A Juju controller needs its relay for good, so a second one must not replace the first one's service.
  [[nodiscard]] std::optional<std::string> name_of_service() const {
    if (options_.instance || !juju_) return options_.instance;
    if (!service::installed_services().contains("towline") && admin::find_instances("towline").empty())
      return std::nullopt;
    return admin::service_name(juju_->controller) ? juju_->controller : fmt::format("juju-{}", juju_->port);
  }

  [[nodiscard]] std::string fix_for_taken_ports(const std::string& service) const {
    if (!juju_) return "Stop it, or replace it, as root or administrator:\n  " + service;
    auto port = static_cast<std::uint16_t>(juju_->port + 1);
    while (port < UINT16_MAX && !net::listeners_on(port, false).empty()) ++port;
    return fmt::format(
        "The controller behind it needs that relay. Give this one a port of its own, by adding to juju's "
        "command:\n  --config api-port={}",
        port);
  }

  [[nodiscard]] std::string service_line(const CheckedConfig& checked) const {
    std::vector<std::string> words{"towline", "service", "install", "--", "forward"};
    if (const auto name = name_of_service()) words.insert(words.end() - 2, {"--name", *name});
    for (const auto& target : options_.settings.routes.front()["to"]) words.push_back(target.text);
    words.insert(words.end(), port_words_.begin(), port_words_.end());
    words.insert(words.end(), options_.canonical.begin() + 1, options_.canonical.end());
    // Name the kubeconfig and the context explicitly: sudo changes the home directory, and the current context can
    // change.
    if (const auto& [files, context] = std::tie(checked.kubeconfig.files, checked.kubeconfig.context); !files.empty()) {
      std::error_code ignored;
      if (files.size() == 1)
        words.insert(words.end(),
                     {"--kubeconfig", path_text(std::filesystem::absolute(to_path(files.front()), ignored))});
      if (std::ranges::count(words, "--context") == 0) words.insert(words.end(), {"--context", context});
    }
    return printable(event::shell_line(words));
  }

  [[nodiscard]] std::string command_line() const { return printable(event::shell_line(options_.command)); }

  [[nodiscard]] std::string describe(const CheckedConfig& checked, const std::string& service) const {
    auto text = running_relay_ ? fmt::format("would leave the relaying to {}, which runs\n", *running_relay_)
                               : fmt::format("would relay:\n{}", checked.routes);
    if (rewrite_ && !rewrite_->after.changes.empty())
      text += fmt::format("would rewrite {}:\n{}", printable(rewrite_->file), rewrite_->changes());
    return fmt::format(
        "{}would run: {}\nwould run doctor on {} when the API answers\nwould suggest: {}\nNothing was changed.\n", text,
        command_line(), address_.host, service);
  }

  [[nodiscard]] SupervisorOptions supervisor_options(const CheckedConfig& checked, const std::string& service) const {
    const auto& relayed = checked.config.routes.front();
    SupervisorOptions plan;
    plan.command = options_.command;
    plan.once = options_.once || running_relay_;
    plan.patience = relayed.hold;
    const auto& bound = relayed.binds.front().address;
    plan.bound = bound.is_any() ? IpAddress::loopback_v4() : bound;
    auto& options = plan.options;
    options.host = address_.host;
    options.ports = ports_;
    options.expected = cluster::distribution_called(kind_);
    options.on_relay_host = true;
    if (juju_) options.controller = juju_->controller;
    if (kind_ != "juju" && !checked.config.kube.kubeconfig.empty()) plan.kube = checked.config.kube;
    plan.success = "The command succeeded.\n";
    if (kind_ == "kubeadm") {
      plan.success += fmt::format(
          "The kubernetes Endpoints are a step by hand. For that, run on a worker:\n  towline doctor {} --kubeconfig "
          "admin.conf\n",
          shell_word(host_and_port(address_.host, ports_.front().map.listen)));
    }
    if (running_relay_) return plan;
    plan.success += fmt::format("To make the relay permanent, {}run as root or administrator:\n  {}\n",
                                plan.once ? "" : "stop this one, and ", service);
    if (checked.kubeconfig.files.size() > 1)
      plan.success += "That needs KUBECONFIG as it is now, which sudo keeps only with -E.\n";
    if (!plan.once) plan.success += "Still relaying; Ctrl-C stops.\n";
    return plan;
  }

  // Saves the rewritten file and announces the command. This runs after the ports are bound, so a failed bind leaves
  // the file unchanged. No client has been accepted yet, so blocking delays none.
  [[nodiscard]] Result<void> save_and_announce(const CheckedConfig& checked) const {
    const auto saved = rewrite_ ? rewrite_->save() : "";
    if (!saved) return std::unexpected(saved.error());
    const auto relay = running_relay_ ? fmt::format("{} relays these ports already.\n", *running_relay_) : "";
    const auto context = checked.config.has_kube_target() ? checked.kubeconfig.summary() + "\n" : "";
    print(fmt::format("{}{}{}running: {}\n", relay, *saved, context, command_line()));
    return {};
  }

  BootstrapOptions options_;
  std::string kind_;
  config::HostTarget address_;
  std::vector<cluster::ControllerPort> ports_;  // the API's port comes first
  std::vector<std::string> port_words_;
  std::optional<FileRewrite> rewrite_;
  std::optional<std::string> running_relay_;  // another towline's name, if it does the relaying
  std::optional<cluster::JujuBootstrap> juju_;
  std::vector<Problem> warnings_;
};

Exit bootstrap(const BootstrapOptions& options) {
  return Bootstrap(options).run();
}

}  // namespace

void declare_bootstrap(Command& command) {
  auto& options = command.runs(bootstrap, kBootstrapExamples);
  command.operand("KIND", &options.kind, "juju, k0s or kubeadm");
  command.optional_operand("COMMAND", &options.command, "After --: the command, with its arguments");
  declare_relay_address(command, &options.address);
  command.option("--to", "TARGET", &options.targets, "The controller, as for forward; required for k0s and kubeadm");
  command.option("--config", "FILE", &options.cluster_file, "Rewritten first (default: the command's own --config)");
  command.flag("--once", &options.once, "Exit when the command has ended, and the controller answers");
  command.flag("--dry-run", &options.dry_run, "Print the plan, and do nothing");
  command.set_apart("Bootstrap");  // those do not configure the relay
  declare_relay_flags(command, config::command::kBootstrap, options);
}

}  // namespace towline::cli
