#include "proxy/cli/bootstrap_checks.hpp"

#include <algorithm>

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/net/network.hpp"

namespace towline::cli {
namespace {

bool shares_address(const config::RouteConfig& route, const IpAddress& address) {
  return std::ranges::any_of(route.binds, [&](const config::Bind& bind) {
    return bind.address == address || bind.address.is_any() || address.is_any();
  });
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

}  // namespace

Result<std::optional<std::string>> find_running_relay(const config::RouteConfig& route,
                                                      const std::string& service_line) {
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
      if (theirs[map.text()] == wanted) continue;
      return problem(fmt::format("{} runs already, and does not relay port {} to {}: it runs {}", instance.address.name,
                                 map.text(), route.targets_text(map), instance.info.command),
                     "Stop it, or replace it, as root or administrator:\n  " + service_line);
    }
    return instance.address.name;
  }
  return std::nullopt;
}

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

}  // namespace towline::cli
