#include "proxy/service/firewall_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "proxy/base/text.hpp"

namespace towline::service {
namespace {

constexpr std::size_t kPortsPerRule = 200;

bool exposed(const std::vector<config::Bind>& binds) {
  return std::ranges::any_of(binds, [](const auto& bind) { return !bind.address.is_loopback(); });
}

// "localport=..." for each rule that these ports need.
std::vector<std::string> port_lists(const config::Config& config, bool wsl_only) {
  std::set<std::uint16_t> ports;
  for (const auto& route : config.routes) {
    if (!exposed(route.binds) || (wsl_only && !route.has_wsl_target())) continue;
    for (const auto& map : route.ports) ports.insert(map.listen);
  }
  for (const auto& own : {config.gateway, config.metrics}) {
    if (own && exposed(own->binds) && !wsl_only) ports.insert(own->port);
  }
  std::vector<std::string> lists;
  std::size_t count = 0;
  for (const auto port : ports) {
    if (count++ % kPortsPerRule == 0) {
      lists.push_back(fmt::format("localport={}", port));
    } else {
      lists.back() += fmt::format(",{}", port);
    }
  }
  return lists;
}

}  // namespace

std::vector<Command> add_firewall_rules(const ServiceSpec& spec, const std::string& program,
                                        const std::optional<CidrRange>& wsl_network) {
  std::vector<Command> commands;
  const auto add = [&](bool wsl_only, const Command& scope) {
    for (const auto& ports : port_lists(spec.config, wsl_only)) {
      auto& command =
          commands.emplace_back(Command{"netsh", "advfirewall", "firewall", "add", "rule", "name=" + spec.name,
                                        "dir=in", "action=allow", "program=" + program, "protocol=TCP", ports});
      command.insert(command.end(), scope.begin(), scope.end());
    }
  };
  add(false, {spec.public_networks ? "profile=any" : "profile=domain,private"});
  // WSL's adapter counts as Public, and is made anew at each boot, so a rule cannot name it. Its subnet comes from
  // 172.16/12 unless that is in use.
  std::string guests = "remoteip=172.16.0.0/12";
  if (wsl_network && !CidrRange::parse("172.16.0.0/12").value_or(*wsl_network).contains(wsl_network->address)) {
    guests += fmt::format(",{}", wsl_network->text());
  }
  add(true, {"profile=public", "interfacetype=lan", guests});
  return commands;
}

std::vector<Command> delete_firewall_rules(const std::string& name, const std::string& program) {
  return {{"netsh", "advfirewall", "firewall", "delete", "rule", "name=" + name},
          {"netsh", "advfirewall", "firewall", "delete", "rule", "name=all", "program=" + program}};
}

}  // namespace towline::service
