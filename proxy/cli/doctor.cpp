#include "proxy/cluster/doctor.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {
namespace {

Result<cluster::Examination> plan_examination(Invocation invocation) {
  const auto address = parse_relay_address(invocation.cluster.address, "ADDR");
  if (!address) return std::unexpected(address.error());
  // The flags are read as those of a route to the address.
  auto& flags = invocation.settings.routes.front();
  flags.to = {{.text = "tcp://" + address->host, .origin = "ADDR"}};
  auto config = load_config(invocation);
  if (!config) return std::unexpected(config.error());
  const auto& route = config->routes.front();
  cluster::Examination examination;
  examination.host = address->host;
  const auto port = address->port;
  examination.default_ports = route.default_ports && !port;
  auto maps = route.default_ports && port ? std::vector<config::PortMap>() : route.ports;
  if (port && std::ranges::count(maps, *port, &config::PortMap::listen) == 0)
    maps.insert(maps.begin(), {.listen = *port, .target = std::nullopt});
  std::ranges::transform(maps, std::back_inserter(examination.ports), cluster::Port::usual);
  const auto presets = std::exchange(flags.presets, {});
  // Loading it again, without the presets, shows which ports were given by number.
  const auto numbered = load_config(invocation);
  for (auto& each : examination.ports) {
    each.named = each.map.listen == port ||
                 (!flags.ports.empty() && numbered &&
                  std::ranges::count(numbered->routes.front().ports, each.map.listen, &config::PortMap::listen) > 0);
  }
  for (const auto& given : invocation.cluster.uses) {
    for (const auto text : config::split(given, ',')) {
      const auto use = cluster::parse_use(text);
      if (!use) return problem(located("--for", use.error().what), use.error().fix);
      examination.wanted.insert(*use);
    }
  }
  if (examination.ports.size() > cluster::kMostExaminedPorts) {
    return problem(fmt::format("that is {} ports", examination.ports.size()),
                   fmt::format("doctor checks up to {} at a time.", cluster::kMostExaminedPorts));
  }
  if (presets.size() == 1)
    examination.expected = cluster::distribution_called(config::lower(config::trim(presets.front().text)));
  // The default one may be for any cluster, so only one that is asked for is used.
  if (invocation.settings.kubeconfig || invocation.settings.context) {
    auto kubeconfig = kube::load_kubeconfig(config->kube);
    if (!kubeconfig) return std::unexpected(kubeconfig.error());
    examination.kubeconfig = std::move(*kubeconfig);
  }
  return examination;
}

}  // namespace

Exit doctor(const Invocation& invocation) {
  const auto examination = plan_examination(invocation);
  if (!examination) return fail(Exit::bad_input, examination.error());
  const auto report = cluster::examine(*examination);
  const auto printed = print(invocation.json ? report.json() : report.text());
  return report.ok() ? printed : Exit::failure;
}

}  // namespace towline::cli
