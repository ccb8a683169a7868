#include <fmt/core.h>

#include <algorithm>

#include "config/text.hpp"
#include "config/text_file.hpp"
#include "proxy/admin/service.hpp"
#include "proxy/admin/systemd_unit.hpp"
#include "proxy/io/process.hpp"

namespace towline::admin {
namespace {

namespace fs = std::filesystem;

fs::path unit_path(const std::string& name) {
  return fs::path("/etc/systemd/system") / (name + ".service");
}

fs::path home_of(const std::string& name) {
  return fs::path("/usr/local/lib/towline") / name;
}

// Where systemd keeps a StateDirectory for a DynamicUser. It hands over to that user whatever it finds there.
fs::path state_of(const std::string& name) {
  return fs::path("/var/lib/private") / name;
}

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Whether the unit's sandboxed account can use the file where it lies, under one of these directories.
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

Step systemctl(std::vector<std::string> arguments, const std::string& fix = "See `systemctl status`.",
               bool essential = true) {
  arguments.insert(arguments.begin(), "systemctl");
  return {.description = "run " + config::join(arguments, " "),
          .action = [=] { return run_tool(arguments, fix); },
          .essential = essential};
}

std::optional<Problem> obstacle_for(const std::string& name) {
  const auto unit = unit_path(name);
  if (present(unit) && !config::read_text_file(unit).value_or("").starts_with(kUnitMark)) {
    return Problem{.what = fmt::format("{} was not written by towline", unit.native()),
                   .fix = "Move it away, or choose another --name."};
  }
  if (!io::is_privileged()) return Problem{.what = "changing a service needs root", .fix = "Run this with sudo."};
  return std::nullopt;
}

bool systemd_runs() {
  return present("/run/systemd/system");
}

}  // namespace

fs::path service_state_directory(const std::string& name, const config::Config& /*config*/) {
  return state_of(name);
}

std::map<std::string, fs::path> installed_gateways() {
  std::map<std::string, fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(unit_path("").parent_path(), error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().stem();
    if (service_name(name) != name || entry->path() != unit_path(name)) continue;
    const auto text = config::read_text_file(entry->path()).value_or("");
    if (text.starts_with(kUnitMark) && text.contains(fmt::format("\n{}\n", kGatewayMark))) found[name] = state_of(name);
  }
  return found;
}

Result<Plan> plan_install(const ServiceSpec& spec) {
  if (!spec.log_file.empty()) {
    return problem("--log-file: the service may write no file",
                   fmt::format("Leave it out, and read the log with `journalctl -u {}`.", spec.name));
  }
  if (spec.public_networks) {
    return problem("--public is for the Windows firewall", "Leave it out; on Linux no firewall is changed.");
  }
  Plan plan{.steps = {}, .notes = {}, .obstacle = obstacle_for(spec.name)};
  if (!plan.obstacle && !systemd_runs()) {
    plan.obstacle = {.what = "systemd is not running here",
                     .fix = "In WSL, put systemd=true under [boot] in /etc/wsl.conf, and run `wsl --shutdown`."};
  }
  auto program = io::own_executable();
  if (!usable_in_place(program, {"/usr/bin/", "/usr/local/", "/opt/"}, fs::perms::others_exec)) {
    plan.steps.push_back(copy_step(program, home_of(spec.name) / "towline"));
    program = home_of(spec.name) / "towline";
  }
  auto command = spec.arguments;
  command.insert(command.begin(), program);
  if (!spec.file.empty()) {
    const auto copy = home_of(spec.name) / "towline.toml";
    const bool in_place = spec.file == copy || usable_in_place(spec.file, {"/etc/"}, fs::perms::others_read);
    if (!in_place) plan.steps.push_back(snapshot_step(spec.file, copy));
    command.push_back(in_place ? spec.file : copy);
  }
  if (spec.config.has_tunnel()) command.insert(command.end(), {"--state-dir", "/var/lib/" + spec.name});
  if (spec.has_kubeconfig())
    command.insert(command.end(), {"--kubeconfig", fs::path("/var/lib") / spec.name / kKubeconfigCopy});
  plan_keys(plan, spec);
  const auto unit = spec.name + ".service";
  plan.steps.push_back(write_step(unit_path(spec.name), systemd_unit(spec.name, command, spec.config)));
  plan.steps.push_back(systemctl({"daemon-reload"}));
  plan.steps.push_back(systemctl({"enable", unit}));
  plan.steps.push_back(systemctl(
      {"restart", unit}, "The service is installed. If its port is taken, it starts when that is free.", false));
  plan.notes.push_back(fmt::format("Its log: journalctl -u {}", spec.name));
  return plan;
}

Plan plan_uninstall(const std::string& name) {
  Plan plan{.steps = {}, .notes = {}, .obstacle = obstacle_for(name)};
  if (const auto unit = unit_path(name); present(unit)) {
    plan.steps.push_back(systemctl({"disable", name + ".service"}));
    if (systemd_runs()) plan.steps.push_back(systemctl({"stop", name + ".service"}));
    plan.steps.push_back({.description = "remove " + unit.native(), .action = [unit]() -> Result<void> {
                            std::error_code error;
                            if (fs::remove(unit, error) || !error) return {};
                            return problem("cannot remove the unit: " + error.message(), "Remove it by hand.");
                          }});
    if (systemd_runs()) plan.steps.push_back(systemctl({"daemon-reload"}));
  }
  if (present(home_of(name))) plan.steps.push_back(remove_step(home_of(name)));
  plan_leftovers(plan, state_of(name));
  return plan;
}

Result<int> run_service(const std::string& name, bool /*worker*/, const ServiceBody& /*body*/) {
  return problem("`service run` is how Windows starts towline", fmt::format("Here, use `systemctl start {}`.", name));
}

}  // namespace towline::admin
