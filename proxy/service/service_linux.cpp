#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/service/service.hpp"
#include "proxy/service/systemd_linux.hpp"

namespace towline::service {
namespace {

namespace fs = std::filesystem;

// The first line of every unit that towline writes. towline never changes a unit without it.
constexpr std::string_view kUnitMark = "# Written by `towline service install`.";
// Marks a gateway's unit, so that `invite` can find it.
constexpr std::string_view kGatewayMark = "# This is a gateway.";
constexpr std::chrono::seconds kTimeAfterDrain{5};

// Quotes one argument for a unit file. % and $ are doubled, since they start a specifier and a variable even in quotes
// (systemd.service(5), "Command lines").
std::string unit_word(std::string_view argument) {
  std::string doubled;
  for (const char c : argument) {
    if (c == '%' || c == '$') doubled += c;
    if (c == '"' || c == '\\') doubled += '\\';
    doubled += c;
  }
  const auto escaped = printable(doubled);  // systemd reads \xNN too
  return escaped.empty() || escaped.find_first_of(" \"'\\;") != std::string::npos ? '"' + escaped + '"' : escaped;
}

std::string systemd_unit(const std::string& name, const std::vector<std::string>& command,
                         const config::Config& config) {
  const bool has_state = config.has_tunnel() || config.has_kube_target();
  auto state = has_state ? fmt::format("StateDirectory={}\nStateDirectoryMode=0700\n", name) : "";
  if (config.gateway) state += fmt::format("{}\n", kGatewayMark);
  const auto reload =
      command.at(1) == "run" ? fmt::format("ExecReload={} reload --name $MAINPID\n", unit_word(command.front())) : "";
  return fmt::format(R"({}
[Unit]
Description=towline relay
After=network.target modprobe@tcp_bbr.service
# Long paths get BBR, which the service itself may not load.
Wants=modprobe@tcp_bbr.service
# A port that is still taken, or an address that is not there yet, is tried until it works.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={}
{}WatchdogSec=30
Restart=on-failure
RestartSec=2
RestartPreventExitStatus=2
TimeoutStopSec={}
{}
DynamicUser=yes
AmbientCapabilities=CAP_NET_BIND_SERVICE
CapabilityBoundingSet=CAP_NET_BIND_SERVICE
LockPersonality=yes
MemoryDenyWriteExecute=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
SystemCallFilter=~@privileged
UMask=0077

[Install]
WantedBy=multi-user.target
)",
                     kUnitMark, fmt::join(command | std::views::transform(unit_word), " "), reload,
                     (std::chrono::ceil<std::chrono::seconds>(config.drain) + kTimeAfterDrain).count(), state);
}

// The arguments in a unit's ExecStart, as they are written there.
std::string command_of_unit(std::string_view unit) {
  for (const auto line : split(unit, '\n')) {
    if (!line.starts_with("ExecStart=")) continue;
    const auto after_program = line.starts_with("ExecStart=\"") ? line.find("\" ") + 1 : line.find(' ');
    return std::string(trim(line.substr(std::min(after_program, line.size()))));
  }
  return "";
}

// Whether two units give a process the same surroundings, so that going from one to the other needs no restart.
bool has_same_environment(std::string_view one, std::string_view other) {
  const auto settings = [](std::string_view unit) {
    auto lines = split(unit, '\n');
    std::erase_if(lines, [](std::string_view line) {
      const auto starts_it = [&](std::string_view start) { return line.starts_with(start); };
      return line.empty() ||
             std::ranges::any_of(std::array{"#", "Exec", "TimeoutStopSec=", "After=", "Wants="}, starts_it);
    });
    return lines;
  };
  return settings(one) == settings(other);
}

fs::path unit_path(const std::string& name) {
  return fs::path("/etc/systemd/system") / (name + ".service");
}

// The packages' unit counts until `service install` writes one of that name.
fs::path packaged_unit_path(const std::string& name) {
  return "/usr/lib/systemd/system" / unit_path(name).filename();
}

// Whether `holds` is true of the file and of every directory above it, both as written and with links resolved.
// Components that do not exist are skipped.
template <class Test>
bool along(const fs::path& path, Test holds) {
  std::error_code ignored;
  for (const auto& whole : {path, fs::weakly_canonical(path, ignored)}) {
    for (auto part = whole; part.has_relative_path(); part = part.parent_path()) {
      if (struct stat status{}; stat(part.c_str(), &status) == 0 && !holds(status)) return false;
    }
  }
  return true;
}

// Whether only root can change `path` and the directories above it. Anyone who can replace a service's program gets the
// service's keys. ACLs are covered too, since the group bits show what an ACL grants.
bool only_root_can_change(const fs::path& path) {
  return along(path, [](const struct stat& status) {
    return status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  });
}

bool anyone_can_change(const fs::path& path) {
  return !along(path, [](const struct stat& status) { return (status.st_mode & S_IWOTH) == 0; });
}

// The possible install directories. The second is for a machine where someone other than root can change /usr/local.
std::array<fs::path, 2> install_directories(const std::string& name) {
  return {fs::path("/usr/local/lib/towline") / name, fs::path("/usr/lib/towline") / name};
}

// Where systemd keeps a DynamicUser's StateDirectory. systemd makes that user the owner of whatever it finds there.
fs::path state_directory_of(const std::string& name) {
  return fs::path("/var/lib/private") / name;
}

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Whether the unit's sandboxed account can use the file without a copy: it must be under one of `roots` and have the
// `needed` permissions.
bool usable_in_place(const fs::path& path, std::initializer_list<std::string_view> roots, fs::perms needed) {
  std::error_code error;
  const auto real = fs::canonical(path, error);
  const auto allows = [&](const fs::path& p, fs::perms bits) {
    return (fs::status(p, error).permissions() & bits) == bits;
  };
  const auto under_root = [&](const fs::path& p) {
    return std::ranges::any_of(roots, [&](auto root) { return p.native().starts_with(root); });
  };
  if (error || !under_root(path) || !under_root(real) || !allows(real, needed)) return false;
  for (auto directory = real.parent_path(); directory.has_relative_path(); directory = directory.parent_path()) {
    if (!allows(directory, fs::perms::others_exec)) return false;
  }
  return true;
}

InstallStep systemctl(std::vector<std::string> arguments, OnFailure on_failure = OnFailure::stop) {
  arguments.insert(arguments.begin(), "systemctl");
  return run_step(arguments, join(arguments, " "), "See `systemctl status`.", on_failure);
}

std::optional<Problem> obstacle_for(const std::string& name) {
  const auto unit = unit_path(name);
  if (present(unit) && !read_text_file(unit).value_or("").starts_with(kUnitMark)) {
    return Problem{.what = fmt::format("{} was not written by towline", unit.native()),
                   .fix = "Move it away, or choose another --name."};
  }
  if (!os::is_privileged()) return Problem{.what = "changing a service needs root", .fix = "Run this with sudo."};
  return std::nullopt;
}

// The state of a unit that is not running; nothing while it runs or is starting. The reason is the unit's status text,
// which towline sets as it exits.
std::optional<admin::Readiness> state_without_process(const std::string& unit) {
  const auto shown = tool_output({"systemctl", "show", "--property=ActiveState,SubState,StatusText", unit}, "");
  if (!shown) return admin::Readiness{.state = admin::Readiness::State::retrying, .reason = shown.error().what};
  std::map<std::string_view, std::string> values;
  for (const auto line : split(*shown, '\n')) values[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
  if (values["ActiveState"] == "active" || values["ActiveState"] == "deactivating" || values["SubState"] == "start")
    return std::nullopt;
  return admin::Readiness{
      .state = values["ActiveState"] == "failed" ? admin::Readiness::State::failed : admin::Readiness::State::retrying,
      .reason = values["StatusText"].empty() ? "it has ended" : values["StatusText"]};
}

// The service's process, if it answers. Another unit, or another user, may run a towline of the same name.
std::optional<admin::Instance> main_process(const std::string& name) {
  const auto instances = admin::find_instances(name);
  if (instances.empty()) return std::nullopt;
  const auto shown = tool_output({"systemctl", "show", "--property=MainPID", "--value", name + ".service"}, "");
  const auto main_pid = parse_number(trim(shown.value_or("")));
  for (const auto& each : instances) {
    if (each.answer && each.address.pid == main_pid) return each;
  }
  return std::nullopt;
}

// Whether the process works, and can become what the unit `text` describes without a restart.
bool is_upgradable(const admin::Instance& running, const std::string& name, const std::string& text) {
  const auto unit = present(unit_path(name)) ? unit_path(name) : packaged_unit_path(name);
  return has_same_environment(read_text_file(unit).value_or(""), text) &&
         running.info.readiness.state == admin::Readiness::State::ready;
}

InstallStep upgrade_step(const admin::Instance& running, const std::vector<std::string>& command, bool force) {
  return {.description = fmt::format("upgrade process {} in place, with its streams", running.address.pid),
          .action = [=]() -> Result<void> {
            const auto done = admin::upgrade_instance(running, command, force);
            if (done) {
              os::write_output(os::Output::out, fmt::format("  {}\n", printable(done->text)));
              return {};
            }
            const auto& [what, fix] = done.error();
            if (!fix.ends_with(admin::kUnchanged)) return problem(what, fix);
            return problem(fmt::format("the service is installed, but its process runs on as before: {}", what),
                           fmt::format("{}\nMend that and install it again, or run `systemctl restart {}`.",
                                       fix.substr(0, fix.rfind('\n')), running.address.name));
          }};
}

void plan_await(InstallPlan& plan, const std::string& name) {
  plan.await_service = [name] {
    return await_service(name, kStartLimit, [&] { return state_without_process(name + ".service"); });
  };
}

// Adds the step that upgrades or restarts the service, which is an obstacle if it would cut a stream unasked.
void plan_start(InstallPlan& plan, const ServiceSpec& spec, const std::vector<std::string>& command,
                const std::string& unit_text) {
  const auto running = main_process(spec.name);
  const bool upgrades = running && is_upgradable(*running, spec.name, unit_text);
  if (running && !spec.force && !plan.obstacle) {
    const auto harmless = upgrades ? admin::check_upgrade(*running) : admin::check_restart(*running);
    if (!harmless) plan.obstacle = harmless.error();
  }
  // Ignore a failed restart: await_service() then reports the cause, which systemctl does not.
  plan.steps.push_back(running && upgrades ? upgrade_step(*running, command, spec.force)
                                           : systemctl({"restart", spec.name + ".service"}, OnFailure::ignore));
}

}  // namespace

fs::path service_state_directory(const std::string& name, const config::Config& /*config*/) {
  return state_directory_of(name);
}

std::map<std::string, InstalledService> installed_services() {
  std::map<std::string, InstalledService> found;
  std::error_code error;
  for (fs::directory_iterator entry(unit_path("").parent_path(), error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().stem();
    if (admin::service_name(name) != name || entry->path() != unit_path(name)) continue;
    const auto text = read_text_file(entry->path()).value_or("");
    if (!text.starts_with(kUnitMark)) continue;
    found[name] = {.command = command_of_unit(text),
                   .state_directory = state_directory_of(name),
                   .is_gateway = text.contains(fmt::format("\n{}\n", kGatewayMark))};
  }
  return found;
}

Result<InstallPlan> plan_install(const ServiceSpec& spec) {
  if (!spec.log_file.empty()) {
    return problem("--log-file: the service may write no file",
                   fmt::format("Leave it out, and read the log with `journalctl -u {}`.", spec.name));
  }
  if (spec.public_networks) {
    return problem("--public is for the Windows firewall", "Leave it out; on Linux no firewall is changed.");
  }
  InstallPlan plan;
  plan.obstacle = obstacle_for(spec.name);
  if (!plan.obstacle && !systemd_runs()) plan.obstacle = no_systemd();
  const auto homes = install_directories(spec.name);
  const auto& home = only_root_can_change(homes.front()) ? homes.front() : homes.back();
  auto program = os::own_executable();
  if (!usable_in_place(program, {"/usr/bin/", "/usr/local/", "/opt/"}, fs::perms::others_exec) ||
      !only_root_can_change(program)) {
    program = home / "towline";
    plan.steps.push_back(copy_program_step(os::own_executable(), program));
  }
  auto command = spec.arguments;
  command.insert(command.begin(), program);
  if (!spec.file.empty()) {
    const auto copy = home / "towline.toml";
    const bool in_place = spec.file == copy || (usable_in_place(spec.file, {"/etc/"}, fs::perms::others_read) &&
                                                !anyone_can_change(spec.file));
    if (!in_place) plan.steps.push_back(snapshot_step(spec.file, copy));
    command.push_back(in_place ? spec.file : copy);
  }
  if (spec.config.has_tunnel()) command.insert(command.end(), {"--state-dir", "/var/lib/" + spec.name});
  if (spec.has_kubeconfig())
    command.insert(command.end(), {"--kubeconfig", fs::path("/var/lib") / spec.name / kKubeconfigCopy});
  plan_keys(plan, spec);
  if (!spec.has_kubeconfig()) plan_kube_removal(plan, state_directory_of(spec.name));
  const auto unit = spec.name + ".service";
  const auto text = systemd_unit(spec.name, command, spec.config);
  plan.steps.push_back(write_step(unit_path(spec.name), text));
  plan.steps.push_back(systemctl({"daemon-reload"}));
  plan.steps.push_back(systemctl({"enable", unit}));
  plan_start(plan, spec, command, text);
  plan_await(plan, spec.name);
  plan.notes.push_back(fmt::format("Its log: journalctl -u {}", spec.name));
  return plan;
}

InstallPlan plan_uninstall(const std::string& name) {
  InstallPlan plan;
  plan.obstacle = obstacle_for(name);
  if (const auto unit = unit_path(name); present(unit)) {
    plan.steps.push_back(systemctl({"disable", name + ".service"}));
    if (systemd_runs()) {
      plan.steps.push_back(systemctl({"stop", name + ".service"}));
      // Without this, a failed unit would stay listed.
      plan.steps.push_back(systemctl({"reset-failed", name + ".service"}, OnFailure::ignore));
    }
    plan.steps.push_back({.description = "remove " + unit.native(), .action = [unit]() -> Result<void> {
                            std::error_code error;
                            if (fs::remove(unit, error) || !error) return {};
                            return problem("cannot remove the unit: " + error.message(), "Remove it by hand.");
                          }});
    if (systemd_runs()) plan.steps.push_back(systemctl({"daemon-reload"}));
  }
  for (const auto& home : install_directories(name)) {
    if (present(home)) plan.steps.push_back(remove_step(home));
  }
  plan_leftovers(plan, state_directory_of(name));
  return plan;
}

InstallPlan plan_switch(const std::string& name, Switch to) {
  InstallPlan plan;
  if (!present(unit_path(name)) && !present(packaged_unit_path(name))) return plan;
  plan.obstacle = obstacle_for(name);
  if (!plan.obstacle && !systemd_runs()) plan.obstacle = no_systemd();
  const auto unit = name + ".service";
  if (to == Switch::stop) {
    plan.steps.push_back(systemctl({"stop", unit}));
    plan.notes.emplace_back("It starts again at the next boot, or with `towline service start`.");
    return plan;
  }
  plan.steps.push_back(systemctl({"start", unit}, OnFailure::ignore));
  plan_await(plan, name);
  return plan;
}

Result<void> change_firewall(const FirewallChange& /*change*/) {
  return problem("`service firewall` is for Windows", "On Linux, towline changes no firewall.");
}

Result<int> run_service(const std::string& /*name*/, bool /*worker*/, const ServiceBody& /*body*/) {
  return problem("`service run` is how Windows starts towline", "Use `towline service start`.");
}

}  // namespace towline::service
