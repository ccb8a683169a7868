#include <fmt/core.h>

#include <algorithm>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/elevation_windows.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"
#include "proxy/service/firewall_rules_windows.hpp"
#include "proxy/service/logon_program_windows.hpp"
#include "proxy/service/search_path_windows.hpp"
#include "proxy/service/service.hpp"
#include "proxy/service/system_service_windows.hpp"
// Must come after windows.h.
#include <shlobj.h>

namespace towline::service {
namespace {

namespace fs = std::filesystem;

enum class Kind : std::uint8_t { system, logon };

// The arguments live in a file beside the installed program, because a logon command has at most 260 characters.
constexpr const char* kArgumentsFile = "service.json";
constexpr const char* kLogonProgram = "towlinew.exe";
constexpr std::chrono::seconds kDistroBootLimit{40};

fs::path install_directory(Kind kind, const std::string& name) {
  return win32::known_folder(kind == Kind::system ? CSIDL_PROGRAM_FILES : CSIDL_LOCAL_APPDATA) / "towline" / name;
}

// The state directory is outside the install directory, so that it survives an uninstall.
fs::path state_directory_of(Kind kind, const std::string& name) {
  return install_directory(kind, "state") / name;
}

Kind kind_of(const config::Config& config) {
  return std::ranges::any_of(config.routes, &config::RouteConfig::has_wsl_target) ? Kind::logon : Kind::system;
}

HKEY registry_root(Kind kind) {
  return kind == Kind::system ? HKEY_LOCAL_MACHINE : HKEY_CURRENT_USER;
}

bool installed(Kind kind, const std::string& name) {
  std::error_code ignored;
  return fs::exists(install_directory(kind, name), ignored);
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

// Blocks the plan if a service or logon program has this name but no install directory, since it is not towline's.
void refuse_foreign_service(InstallPlan& plan, const std::string& name) {
  if ((system_service::exists(name) && !installed(Kind::system, name)) ||
      (logon_program::exists(name) && !installed(Kind::logon, name))) {
    plan.obstacle = {.what = fmt::format("a service or logon program called {} was not installed by towline", name),
                     .fix = "Remove it, or choose another --name."};
  }
}

// Moves the running program to the temporary directory: Windows cannot delete a running program, but can move it.
InstallStep move_program_step(const fs::path& program) {
  std::error_code ignored;
  const auto aside = fs::temp_directory_path(ignored) / fmt::format("towline-{}.old", GetCurrentProcessId());
  return {.description = "move this program to " + path_text(aside), .action = [=]() -> Result<void> {
            if (MoveFileExW(program.c_str(), aside.c_str(), MOVEFILE_REPLACE_EXISTING) == 0) {
              return problem("cannot move it: " + win32::error_text(), "Run this with another copy of towline.exe.");
            }
            MoveFileExW(aside.c_str(), nullptr, MOVEFILE_DELAY_UNTIL_REBOOT);
            return {};
          }};
}

void check_account(InstallPlan& plan, Kind kind) {
  if (kind == Kind::system && !os::is_privileged()) {
    plan.obstacle = {.what = "changing a Windows service needs an administrator",
                     .fix = "Run this in a terminal opened with \"Run as administrator\"."};
  }
  if (kind == Kind::logon && os::is_privileged() && win32::runs_as_other_account()) {
    plan.obstacle = {
        .what = "this terminal has an administrator's account, but distros belong to the user who is logged on",
        .fix = "Run this in an ordinary terminal. Windows then asks for an administrator, for the firewall."};
  }
}

void plan_start(InstallPlan& plan, Kind kind, const std::string& name) {
  check_account(plan, kind);
  plan.steps.push_back(kind == Kind::system ? system_service::start_step(name) : logon_program::start_step(name));
  plan.await_service = [name, limit = kind == Kind::logon ? kStartLimit + kDistroBootLimit : kStartLimit] {
    return await_service(name, limit, [] { return std::nullopt; });
  };
}

void plan_stop(InstallPlan& plan, Kind kind, const std::string& name) {
  check_account(plan, kind);
  if (kind == Kind::system && system_service::exists(name)) plan.steps.push_back(system_service::stop_step(name));
  if (kind == Kind::logon && installed(kind, name)) plan.steps.push_back(logon_program::stop_step(name));
}

void plan_removal(InstallPlan& plan, Kind kind, const std::string& name) {
  if (!installed(kind, name)) return;
  plan_stop(plan, kind, name);
  if (kind == Kind::system && system_service::exists(name)) plan.steps.push_back(system_service::delete_step(name));
  if (kind == Kind::logon && logon_program::exists(name)) plan.steps.push_back(logon_program::delete_step(name));
  const auto home = install_directory(kind, name);
  search_path::plan_remove(plan, registry_root(kind), home);
  if (same_file(os::own_executable(), home / "towline.exe"))
    plan.steps.push_back(move_program_step(home / "towline.exe"));
  plan.steps.push_back(remove_step(home));
}

void plan_programs(InstallPlan& plan, Kind kind, const fs::path& home) {
  const auto for_logon = os::own_executable().replace_filename(kLogonProgram);
  std::error_code ignored;
  const bool has_both = fs::exists(for_logon, ignored);
  if (kind == Kind::logon && !has_both) {
    plan.obstacle = {.what = fmt::format("{} is missing, which starts towline at logon", path_text(for_logon)),
                     .fix = "Keep both programs of towline's zip in one folder."};
  }
  if (same_file(os::own_executable(), home / "towline.exe")) return;
  plan.steps.push_back(copy_program_step(os::own_executable(), home / "towline.exe"));
  // A service gets it too, since the next install may be run from there.
  if (has_both) plan.steps.push_back(copy_program_step(for_logon, home / kLogonProgram));
}

void plan_files(InstallPlan& plan, const ServiceSpec& spec, Kind kind, const fs::path& home) {
  auto arguments = spec.arguments;
  const auto copy = home / "towline.toml";
  const bool in_place = spec.file.empty() || kind == Kind::logon || same_file(spec.file, copy);
  if (!spec.file.empty()) arguments.push_back(path_text(in_place ? spec.file : copy));
  const auto log_file = spec.log_file.empty() ? home / "logs" / "towline.log" : spec.log_file;
  arguments.insert(arguments.end(), {"--log-file", path_text(log_file)});
  if (spec.has_kubeconfig())
    arguments.insert(arguments.end(),
                     {"--kubeconfig", path_text(state_directory_of(kind, spec.name) / kKubeconfigCopy)});
  if (spec.has_state()) {
    arguments.insert(arguments.end(), {"--state-dir", path_text(state_directory_of(kind, spec.name))});
    if (kind == Kind::system)
      plan.steps.push_back(system_service::grant_step(spec.name, state_directory_of(kind, spec.name), true));
    plan_keys(plan, spec);
  }
  if (!spec.has_kubeconfig()) plan_kube_removal(plan, state_directory_of(kind, spec.name));
  plan.notes.push_back("Its log: " + path_text(log_file));

  const Json stored{{"format", 1},
                    {"logon", kind == Kind::logon},
                    {"gateway", spec.config.gateway.has_value()},
                    {"arguments", arguments}};
  plan.steps.push_back(write_step(home / kArgumentsFile, stored.dump() + "\n"));
  if (!in_place) plan.steps.push_back(snapshot_step(spec.file, copy));
  plan_programs(plan, kind, home);
  if (kind == Kind::system) plan.steps.push_back(system_service::grant_step(spec.name, home / "logs", false));
}

std::vector<std::string> service_command(const fs::path& program, const std::string& name) {
  return {path_text(program), "service", "run", "--name", name};
}

}  // namespace

fs::path service_state_directory(const std::string& name, const config::Config& config) {
  return state_directory_of(kind_of(config), name);
}

std::map<std::string, InstalledService> installed_services() {
  std::map<std::string, InstalledService> found;
  for (const auto kind : {Kind::system, Kind::logon}) {
    std::error_code error;
    for (fs::directory_iterator entry(install_directory(kind, ""), error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const auto name = path_text(entry->path().filename());
      const auto stored = parse_json(read_text_file(path_text(entry->path() / kArgumentsFile)).value_or(""));
      if (!stored.is_object()) continue;
      std::vector<std::string> words;
      std::ranges::transform(member(stored, "arguments"), std::back_inserter(words), text_of);
      found[name] = {.command = join(words, " "),
                     .state_directory = state_directory_of(kind, name),
                     .is_gateway = member(stored, "gateway") == true};
    }
  }
  return found;
}

Result<InstallPlan> plan_install(const ServiceSpec& spec) {
  const auto kind = kind_of(spec.config);
  const auto home = install_directory(kind, spec.name);
  if (kind == Kind::system && !spec.log_file.empty()) {
    return problem("--log-file: the service's account may write only to its own directory",
                   "Leave it out; the log is kept in " + path_text(home / "logs"));
  }
  InstallPlan plan;
  plan_stop(plan, kind, spec.name);
  plan_files(plan, spec, kind, home);
  // Remove an installation of the other kind only after the copy, since this program or its configuration may be in it.
  plan_removal(plan, kind == Kind::logon ? Kind::system : Kind::logon, spec.name);
  const auto program = home / "towline.exe";
  firewall_rules::plan_install(plan, spec, program);
  // One copy on PATH is enough.
  if (spec.name == "towline") search_path::plan_add(plan, registry_root(kind), home);
  if (kind == Kind::system) {
    plan.steps.push_back(
        system_service::register_step(spec.name, win32::command_line(service_command(program, spec.name))));
  } else {
    plan.steps.push_back(
        logon_program::register_step(spec.name, win32::command_line(service_command(home / kLogonProgram, spec.name))));
  }
  plan_start(plan, kind, spec.name);
  for (const auto& running : admin::find_instances(spec.name)) {
    if (spec.force || plan.obstacle || !running.info.is_service) continue;
    if (const auto harmless = admin::check_restart(running); !harmless) plan.obstacle = harmless.error();
  }
  refuse_foreign_service(plan, spec.name);
  return plan;
}

InstallPlan plan_uninstall(const std::string& name) {
  InstallPlan plan;
  for (const auto kind : {Kind::system, Kind::logon}) {
    // Remove the install directory last: while it exists, a failed uninstall can be repeated.
    if (installed(kind, name)) firewall_rules::plan_removal(plan, name, install_directory(kind, name) / "towline.exe");
    plan_removal(plan, kind, name);
    plan_leftovers(plan, state_directory_of(kind, name));
  }
  refuse_foreign_service(plan, name);
  return plan;
}

InstallPlan plan_switch(const std::string& name, Switch to) {
  InstallPlan plan;
  const auto kind = installed(Kind::logon, name) ? Kind::logon : Kind::system;
  if (!installed(kind, name)) return plan;
  if (to == Switch::start) {
    plan_start(plan, kind, name);
    return plan;
  }
  plan_stop(plan, kind, name);
  plan.notes.push_back(fmt::format("It starts again at the next {}, or with `towline service start`.",
                                   kind == Kind::logon ? "logon" : "boot"));
  return plan;
}

Result<int> run_service(const std::string& name, bool worker, const ServiceBody& body) {
  const auto self = os::own_executable();
  const auto text = read_text_file(path_text(self.parent_path() / kArgumentsFile));
  std::vector<std::string> arguments;
  bool logon = false;
  try {
    const auto stored = Json::parse(text.value_or(""));
    stored.at("arguments").get_to(arguments);
    stored.at("logon").get_to(logon);
  } catch (const Json::exception&) {
    return problem("`service run` is how Windows starts an installed towline, and this copy is not one",
                   "Use `towline service install`.");
  }
  const auto run = [&] { return body(arguments); };
  if (!logon) return system_service::host(name, run);
  if (worker) return logon_program::host(name, run);
  auto command = service_command(self, name);
  command.emplace_back("--worker");
  return logon_program::supervise(name, command);
}

}  // namespace towline::service
