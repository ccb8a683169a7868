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

}  // namespace

std::vector<Command> add_firewall_rules(const ServiceSpec& spec, const std::string& program,
                                        const std::optional<CidrRange>& wsl_network) {
  std::vector<Command> commands;
  const auto add = [&](bool wsl_only, const Command& scope) {
    for (const bool udp : {false, true}) {
      for (const auto& ports : port_lists(spec.config, udp, wsl_only)) {
        auto& command = commands.emplace_back(
            Command{"netsh", "advfirewall", "firewall", "add", "rule", "name=" + spec.name, "dir=in", "action=allow",
                    "program=" + program, udp ? "protocol=UDP" : "protocol=TCP", ports});
        command.insert(command.end(), scope.begin(), scope.end());
      }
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
