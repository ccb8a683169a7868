#include "proxy/cluster/doctor/doctor.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/cli/load_config.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cluster/distributions/juju_client.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/wsl_doctor/wsl_doctor.hpp"

namespace towline::cli {
namespace {

struct DoctorFlags : ConfigOptions {
  std::string address;
  std::vector<std::string> uses;
  std::string controller;
  bool json = false;
};

// The addresses at which juju dials that controller. There are none if no name is given.
Result<std::vector<config::HostPort>> endpoints_of_controller(const std::string& name) {
  if (name.empty()) return {};
  const auto file = cluster::read_juju_controllers();
  if (!file) return std::unexpected(file.error());
  const auto named = std::ranges::find(file->entries, name, &cluster::ClientFile::Entry::name);
  if (named != file->entries.end()) return named->endpoints;
  std::vector<std::string> known;
  std::ranges::transform(file->entries, std::back_inserter(known), &cluster::ClientFile::Entry::name);
  return problem(fmt::format("--controller: {} has no controller {}", file->path, quote(name)),
                 known.empty() ? "Run this as the user who runs juju, or set JUJU_DATA."
                               : fmt::format("{}Choose from {}.", suggestion(name, known), join(known)));
}

Result<cluster::Uses> wanted_uses(const DoctorFlags& given) {
  cluster::Uses wanted;
  for (const auto& list : given.uses) {
    for (const auto text : split(list, ',')) {
      const auto use = cluster::parse_use(text);
      if (!use) return problem(located("--for", use.error().what), use.error().fix);
      wanted.insert(*use);
    }
  }
  return wanted.empty() && !given.controller.empty() ? cluster::Uses{cluster::Use::juju} : wanted;
}

// Adds the port of ADDR:PORT. It takes the place of the first port of `preset`, if there is one.
void put_first(std::vector<config::PortMap>& maps, std::uint16_t port, const std::string& preset) {
  if (std::ranges::count(maps, port, &config::PortMap::listen) > 0) return;
  const auto usual = config::parse_preset(preset);
  config::PortMap own{.listen = port, .target = std::nullopt};
  const auto is_first = [&](const config::PortMap& map) { return map.text() == usual->front().text(); };
  if (usual && std::erase_if(maps, is_first) > 0) own.target = usual->front().listen;
  maps.insert(maps.begin(), own);
}

Result<cluster::DoctorOptions> doctor_options(DoctorFlags given) {
  auto address = parse_relay_address(given.address, "ADDR");
  if (!address) return std::unexpected(address.error());
  const auto endpoints = endpoints_of_controller(given.controller);
  if (!endpoints) return std::unexpected(endpoints.error());
  // Treat the flags as a route to the address, so that load_config() parses and checks them.
  auto& flags = given.settings.routes.front();
  // With --controller and no ports, the port to check is the one that juju dials on that host.
  const auto dialled = std::ranges::find(*endpoints, address->host, &config::HostPort::host);
  if (dialled != endpoints->end() && given.uses.empty() && !address->port && flags["ports"].empty() &&
      flags["preset"].empty()) {
    address->port = dialled->port;
    flags["preset"] = {{.text = "juju", .origin = "--controller"}};
  }
  flags["to"] = {{.text = "tcp://" + address->host, .origin = "ADDR"}};
  auto config = load_config(given);
  if (!config) return std::unexpected(config.error());
  auto& route = config->routes.front();
  cluster::DoctorOptions options;
  std::ranges::remove_copy_if(route.ports, std::back_inserter(options.undialled), &config::PortMap::is_single_tcp);
  std::erase_if(route.ports, [](const config::PortMap& map) { return !map.is_single_tcp(); });
  route.default_ports = route.default_ports || route.ports.empty();
  if (route.default_ports) route.ports = config::default_ports();
  options.host = address->host;
  const auto port = address->port;
  options.default_ports = route.default_ports && !port;
  auto maps = route.default_ports && port ? std::vector<config::PortMap>() : route.ports;
  const auto presets = std::exchange(flags["preset"], {});
  const auto preset = presets.size() == 1 ? lower(trim(presets.front().text)) : "";
  if (port) put_first(maps, *port, preset);
  std::ranges::transform(maps, std::back_inserter(options.ports), cluster::usual_port);
  // Loading the flags again, without the presets, shows which ports were given by number.
  const auto numbered = load_config(given);
  for (auto& each : options.ports) {
    each.named = each.map.listen == port ||
                 (!flags["ports"].empty() && numbered &&
                  std::ranges::count(numbered->routes.front().ports, each.map.listen, &config::PortMap::listen) > 0);
  }
  const auto wanted = wanted_uses(given);
  if (!wanted) return std::unexpected(wanted.error());
  options.wanted = *wanted;
  options.controller = given.controller;
  if (options.ports.size() > cluster::kMaxDoctorPorts) {
    return problem(fmt::format("that is {} ports", options.ports.size()),
                   fmt::format("doctor checks up to {} at a time.", cluster::kMaxDoctorPorts));
  }
  options.expected = cluster::distribution_called(preset);
  // Use a kubeconfig only if --kubeconfig or --context is given, since the default one may be for another cluster.
  if (!config->kube.kubeconfig.empty() || !config->kube.context.empty()) {
    auto kubeconfig = kube::load_kubeconfig(config->kube);
    if (!kubeconfig) return std::unexpected(kubeconfig.error());
    options.kubeconfig = std::move(*kubeconfig);
  }
  return options;
}

Result<cluster::Report> examine_guest(DoctorFlags given, const config::WslTarget& guest) {
  // The flags are loaded as for a host, since a route to the guest would have rules of its own.
  given.settings.routes.front()["to"] = {{.text = "localhost", .origin = "ADDR"}};
  const auto config = load_config(given);
  if (!config) return std::unexpected(config.error());
  if (!given.uses.empty() || !given.controller.empty() || !config->kube.kubeconfig.empty() ||
      !config->kube.context.empty()) {
    return problem("`doctor wsl` checks this PC and its guest, and no cluster",
                   "Give only --preset, --port or --json. For the cluster, give this host's address in place of wsl.");
  }
  const auto& route = config->routes.front();
  return wsl_doctor::examine({.guest = guest,
                              .ports = route.default_ports ? std::vector<config::PortMap>() : route.ports,
                              .version = TOWLINE_VERSION});
}

Result<cluster::Report> examine_address(const DoctorFlags& given) {
  if (const auto target = config::parse_target(given.address);
      target && std::holds_alternative<config::WslTarget>(*target))
    return examine_guest(given, std::get<config::WslTarget>(*target));
  const auto options = doctor_options(given);
  if (!options) return std::unexpected(options.error());
  return cluster::examine(*options);
}

Exit doctor(const DoctorFlags& given) {
  const auto report = examine_address(given);
  if (!report) return fail(Exit::bad_input, report.error());
  const auto printed = print(given.json ? report->json() : report->text());
  return report->ok() ? printed : Exit::failure;
}

}  // namespace

void declare_doctor(Command& command) {
  auto& options = command.runs(doctor,
                               "Run it where the worker or client is, or for wsl on the Windows host. Examples:\n"
                               "  towline doctor 192.168.1.20 --kubeconfig admin.conf\n  towline doctor wsl");
  command.operand("ADDR", &options.address, "The relay's address or name; or wsl[:DISTRO]");
  command.settings(config::command::kDoctor, &options.settings);
  command.option("--for", "USE", &options.uses,
                 "Fail only for kubectl, join, logs, pods, juju, add-k8s or talosctl (default: any)");
  command.option("--controller", "NAME", &options.controller,
                 "The Juju controller that should answer; implies --for juju");
  command.flag("--json", &options.json, "Print JSON");
  command.common_flags();
}

}  // namespace towline::cli
