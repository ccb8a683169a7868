#include "proxy/wsl_doctor/wsl_doctor.hpp"

#include <fmt/core.h>
#include <uv.h>

#include <algorithm>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/discovery/wsl_guest.hpp"
#include "proxy/os/win32_windows.hpp"
#include "proxy/wsl_doctor/checks_windows.hpp"

namespace towline::wsl_doctor {
namespace {

constexpr std::chrono::seconds kFactsLimit{15};

std::vector<Port> relayed_to(const discovery::wsl::Distro& distro) {
  const auto is_distro = [&](const std::string& label) {
    return lower(label).starts_with(lower("wsl:" + distro.name + " port ")) ||
           (distro.is_default && label.starts_with("wsl port "));
  };
  std::vector<Port> ports;
  for (const auto& relay : admin::trusted_servers()) {
    for (const auto& [listener, targets] : admin::relayed_ports(json_text(admin::ask_briefly(relay, "routes")))) {
      const auto map = config::parse_port_map(listener.second);
      if (map && std::ranges::any_of(targets, is_distro))
        ports.push_back({.map = *map, .process = static_cast<std::uint32_t>(relay.pid), .bound = listener.first});
    }
  }
  return ports;
}

std::vector<Port> ports_to_check(const discovery::wsl::Distro& distro, std::vector<config::PortMap> wanted) {
  auto relayed = relayed_to(distro);
  std::ranges::sort(relayed, {}, [](const Port& port) { return port.map.listen; });
  if (wanted.empty() && !relayed.empty()) return relayed;
  if (wanted.empty()) wanted = config::default_ports();
  std::vector<Port> ports;
  for (const auto& map : wanted) {
    const auto found = std::ranges::find_if(relayed, [&](const Port& port) { return port.map.overlaps(map); });
    ports.emplace_back(found == relayed.end() ? Port() : *found).map = map;
  }
  return ports;
}

// The adapter of the default route, or else any but WSL's, or else WSL's. Null if there is none.
const win32::Adapter* lan_adapter(std::span<const win32::Adapter> adapters, const IpAddress& guest) {
  const auto outward = win32::adapter_towards(IpAddress::from_bytes(std::array<std::uint8_t, 4>{192, 0, 2, 1}));
  const auto rank = [&](const win32::Adapter& each) {
    const bool usable = !each.networks.empty() && !each.networks.front().address.is_link_local();
    return std::tuple(usable, each.index == outward, usable && !each.networks.front().contains(guest));
  };
  const auto best = std::ranges::max_element(adapters, {}, rank);
  return best == adapters.end() || best->networks.empty() ? nullptr : &*best;
}

class Examination {
 public:
  explicit Examination(const Options& options) : options_(options) {
    report_.address = options.guest.name();
    report_.not_checked = {"the way from another machine, and the cluster (run `towline doctor THIS-HOST` there)"};
  }

  cluster::Report run() {
    uv_utsname_t system{};
    uv_os_uname(&system);
    add(Subject("versions").ok(fmt::format("towline {} on Windows {}", options_.version, &system.release[0])));
    if (const auto done = check_all(); !done)
      add(Subject("WSL").failed(done.error().problem.what, done.error().problem.fix));
    return report_;
  }

 private:
  void add(Check check) { report_.checks.push_back(std::move(check)); }
  void add(const Checks& checks) { std::ranges::copy(checks, std::back_inserter(report_.checks)); }

  std::expected<void, discovery::ResolveError> check_all() {
    const auto distro = discovery::wsl::find_distro(options_.guest.distro);
    if (!distro) return std::unexpected(distro.error());
    const auto ports = ports_to_check(*distro, options_.ports);
    std::vector<config::PortMap> maps;
    std::ranges::transform(ports, std::back_inserter(maps), &Port::map);
    const auto addresses = discovery::wsl::find_guest(distro->name, true, maps);
    if (!addresses) return std::unexpected(addresses.error());
    const auto output = discovery::wsl::run_in_guest(distro->name, GuestFacts::script(ports), kFactsLimit);
    if (!output) return std::unexpected(output.error());
    const GuestFacts facts(*output);
    const auto& guest = addresses->front();
    add(Subject("WSL").ok(fmt::format("{} is at {} behind the NAT, with Linux {}", quote(distro->name), guest.text(),
                                      facts.line("proc/sys/kernel/osrelease"))));
    const auto adapters = win32::list_adapters();
    add(check_route(guest, adapters));
    add(check_ports(ports, options_.guest.name()));
    std::vector<Port> exposed;
    std::ranges::copy_if(ports, std::back_inserter(exposed),
                         [](const Port& port) { return port.process != 0 && !port.bound.is_loopback(); });
    add_firewall(exposed);
    const auto* lan = lan_adapter(adapters, guest);
    if (std::ranges::count(facts.lines("absent"), "perl") > 0) {
      report_.not_checked.emplace_back("real bytes between host and guest, for which the distro needs perl");
    } else {
      add(check_host_to_guest(distro->name, guest));
      add_way_back(distro->name, exposed, lan);
    }
    if (lan != nullptr) add(check_mtu(facts, *lan));
    add(check_guest(facts, ports));
    return {};
  }

  void add_firewall(std::span<const Port> exposed) {
    if (exposed.empty()) return;
    const bool is_public = win32::on_public_network();
    const auto firewall = win32::read_firewall();
    if (!firewall) {
      const auto closed = win32::public_network_problem();
      if (is_public) add(Subject("firewall").check(Check::Status::note, closed.what, closed.fix));
      report_.not_checked.emplace_back("the firewall's rules and policy, which Windows did not tell");
      return;
    }
    std::map<std::uint32_t, std::vector<Port>> by_relay;
    for (const auto& port : exposed) by_relay[port.process].push_back(port);
    for (const auto& [process, own] : by_relay)
      add(check_firewall(*firewall, is_public, path_text(win32::program_of(process)), own));
  }

  void add_way_back(const std::string& distro, std::span<const Port> exposed, const win32::Adapter* lan) {
    const auto port = std::ranges::find_if(exposed, [](const Port& each) { return each.map.is_single_tcp(); });
    if (port == exposed.end() || lan == nullptr) {
      report_.not_checked.emplace_back("the way from the guest to this host, which needs a relayed TCP port");
      return;
    }
    add(check_guest_to_host(distro, {.address = port->bound.is_any() ? lan->networks.front().address : port->bound,
                                     .port = port->map.listen}));
  }

  const Options& options_;
  cluster::Report report_;
};

}  // namespace

Result<cluster::Report> examine(const Options& options) {
  return Examination(options).run();
}

}  // namespace towline::wsl_doctor
