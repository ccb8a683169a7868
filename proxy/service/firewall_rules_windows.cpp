#include "proxy/service/firewall_rules_windows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/net/firewall_windows.hpp"
#include "proxy/os/elevation_windows.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::service {
namespace {

using Command = std::vector<std::string>;

constexpr std::size_t kPortsPerRule = 200;
constexpr const char* kOpenByHand = "Open these ports in your firewall by hand.";

bool exposed(const std::vector<config::Bind>& binds) {
  return std::ranges::any_of(binds, [](const auto& bind) { return !bind.address.is_loopback(); });
}

// "localport=..." for each rule that these ports need.
std::vector<std::string> port_lists(const config::Config& config, bool udp, bool wsl_only) {
  std::set<std::pair<std::uint16_t, std::uint16_t>> ports;  // the first of each range, and how many it has
  for (const auto& route : config.routes) {
    if (!exposed(route.binds) || (wsl_only && !route.has_wsl_target())) continue;
    for (const auto& map : route.ports) {
      if (map.is_udp() == udp) ports.emplace(map.listen, map.count);
    }
  }
  for (const auto& own : {config.gateway, config.metrics}) {
    if (own && exposed(own->binds) && !udp && !wsl_only) ports.emplace(own->port, 1);
  }
  std::vector<std::string> lists;
  std::size_t listed = 0;
  for (const auto& [first, count] : ports) {
    const bool starts = listed++ % kPortsPerRule == 0;
    (starts ? lists.emplace_back("localport=") : lists.back() += ',') +=
        config::PortMap{.listen = first, .target = std::nullopt, .count = count}.text();
  }
  return lists;
}

// The subnet that WSL has recorded for its guests, if any.
std::optional<CidrRange> wsl_network() {
  const auto text =
      win32::registry_text(HKEY_LOCAL_MACHINE, R"(Software\Microsoft\Windows\CurrentVersion\Lxss)", "NatNetwork");
  const auto network = CidrRange::parse(text.value_or(""));
  return network && network->address.is_private() ? network : std::nullopt;
}

std::vector<std::string> rules_for(const ServiceSpec& spec) {
  std::vector<std::string> rules;
  const auto add = [&](bool wsl_only, const std::string& scope) {
    for (const bool udp : {false, true}) {
      for (const auto& ports : port_lists(spec.config, udp, wsl_only))
        rules.push_back(fmt::format("protocol={} {} {}", udp ? "UDP" : "TCP", ports, scope));
    }
  };
  add(false, spec.public_networks ? "profile=any" : "profile=domain,private");
  // WSL's adapter counts as Public, and is made anew at each boot, so a rule cannot name it. Its subnet comes from
  // 172.16/12 unless that is in use.
  std::string guests = "remoteip=172.16.0.0/12";
  if (const auto wsl = wsl_network(); wsl && !CidrRange::parse("172.16.0.0/12").value_or(*wsl).contains(wsl->address)) {
    guests += fmt::format(",{}", wsl->text());
  }
  add(true, "profile=public interfacetype=lan " + guests);
  return rules;
}

// Old rules are deleted first, so that a port that is no longer exposed is closed. The second command is for the rules
// that Windows made at its firewall prompt, since a blocking one would override ours.
std::vector<Command> netsh_commands(const FirewallChange& change) {
  std::vector<Command> commands{
      {"netsh", "advfirewall", "firewall", "delete", "rule", "name=" + change.name},
      {"netsh", "advfirewall", "firewall", "delete", "rule", "name=all", "program=" + change.program}};
  for (const auto& rule : change.rules) {
    auto& command =
        commands.emplace_back(Command{"netsh", "advfirewall", "firewall", "add", "rule", "name=" + change.name,
                                      "dir=in", "action=allow", "program=" + change.program});
    for (const auto word : split(rule, ' ')) command.emplace_back(word);
  }
  return commands;
}

// Only this is done with an administrator's rights, which may be those of another account, with no distro. `towline` is
// the copy that is then run.
void plan_change(InstallPlan& plan, const FirewallChange& change, const std::filesystem::path& towline) {
  std::string shown;
  for (const auto& command : netsh_commands(change)) shown += fmt::format("\n{}", win32::command_line(command));
  if (os::is_privileged()) {
    plan.steps.push_back({.description = "run" + shown,
                          .action = [=] { return change_firewall(change); },
                          .on_failure = OnFailure::warn});
    return;
  }
  Command elevated{path_text(towline), "service", "firewall", "--name", change.name, change.program};
  elevated.insert(elevated.end(), change.rules.begin(), change.rules.end());
  const auto action = [=]() -> Result<void> {
    const auto done = win32::run_elevated(elevated);
    if (done) return {};
    return problem("the firewall was not changed: " + done.error().what,
                   "Run this again, or have an administrator run these in a Command Prompt:" + shown);
  };
  plan.steps.push_back({.description = "ask for an administrator's consent, and run" + shown,
                        .action = action,
                        .on_failure = OnFailure::warn});
}

}  // namespace

Result<void> change_firewall(const FirewallChange& change) {
  for (const auto& command : netsh_commands(change)) {
    // A deletion fails when there is no such rule.
    if (const auto done = tool_output(command, kOpenByHand); !done && command.at(3) == "add")
      return std::unexpected(done.error());
  }
  return {};
}

void firewall_rules::plan_install(InstallPlan& plan, const ServiceSpec& spec, const std::filesystem::path& program) {
  const auto rules = rules_for(spec);
  if (rules.empty() && !installed_services().contains(spec.name)) return;
  plan_change(plan, {.name = spec.name, .program = path_text(program), .rules = rules}, program);
  if (rules.empty()) return;
  if (!spec.public_networks && win32::on_public_network()) plan.warnings.push_back(win32::public_network_problem());
  // netsh succeeds either way.
  if (const auto obstacle = win32::read_firewall().value_or(win32::Firewall()).obstacle())
    plan.warnings.push_back(*obstacle);
}

void firewall_rules::plan_removal(InstallPlan& plan, const std::string& name, const std::filesystem::path& program) {
  plan_change(plan, {.name = name, .program = path_text(program), .rules = {}}, os::own_executable());
}

}  // namespace towline::service
