// The checks of the host's adapters and ports.
#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/win32_windows.hpp"
#include "proxy/wsl_doctor/checks_windows.hpp"

namespace towline::wsl_doctor {
namespace {

Check taken_by(const Subject& subject, const win32::BoundSocket& rival, bool udp) {
  const auto program = path_text(win32::program_of(rival.process).filename());
  const auto* portproxy = udp ? ""
                              : "\nIf it is a portproxy rule, delete that as administrator:\n"
                                "  netsh interface portproxy delete {} listenport={} listenaddress={}";
  return subject.failed(
      fmt::format("another program (process {}{}) has {}, and gets its clients", rival.process,
                  program.empty() ? "" : ", " + program, rival.at.text()),
      "Stop that program." + fmt::format(fmt::runtime(portproxy), rival.at.address.is_v4() ? "v4tov4" : "v6tov4",
                                         rival.at.port, rival.at.address.text()));
}

}  // namespace

Check check_route(const IpAddress& guest, std::span<const win32::Adapter> adapters) {
  const Subject route("route");
  const auto chosen = std::ranges::find(adapters, win32::adapter_towards(guest), &win32::Adapter::index);
  if (chosen == adapters.end())
    return route.failed("Windows has no route to " + guest.text(),
                        "Run `wsl --shutdown`. If that lasts, restart Windows.");
  if (std::ranges::any_of(chosen->networks, [&](const CidrRange& each) { return each.contains(guest); }))
    return route.ok(fmt::format("packets for {} leave by {}", guest.text(), quote(chosen->name)));
  return route.failed(
      fmt::format("packets for {} leave by {}, which is not WSL's adapter", guest.text(), quote(chosen->name)),
      "A VPN has probably taken the route. Disconnect it, or have it leave WSL's subnet alone.\n"
      "Or run `towline agent` in the guest, which needs no route to it.");
}

Check check_mtu(const GuestFacts& facts, const win32::Adapter& lan) {
  const Subject mtu("MTU");
  const auto inside = parse_number(facts.line("sys/class/net/eth0/mtu"));
  if (!inside) return mtu.note("the guest has no eth0 to compare");
  const auto both = fmt::format("{} in the guest, and {} on {}", *inside, lan.mtu, quote(lan.name));
  if (*inside == lan.mtu) return mtu.ok(both);
  // Relayed TCP has a segment size of its own on each side, so neither case stops the control plane.
  if (*inside > lan.mtu) {
    return mtu.check(Check::Status::note, both + ", so the guest's own connections can stall",
                     fmt::format("In the distro, run:\n  sudo ip link set eth0 mtu {}", lan.mtu));
  }
  return mtu.check(Check::Status::note, both + ", so large packets between pods are cut in two",
                   "WSL takes the least MTU of this host's adapters, which is often a VPN's. Disconnect that, or lower "
                   "the MTU of the pod network on all nodes.");
}

Checks check_ports(std::span<const Port> ports, const std::string& target) {
  const auto tcp_sockets = win32::bound_sockets(false);
  const auto udp_sockets = win32::bound_sockets(true);
  std::vector<std::string> all;
  std::ranges::transform(ports, std::back_inserter(all), [](const Port& port) { return port.map.text(); });
  Checks checks;
  for (const auto& port : ports) {
    const Subject subject("port " + port.map.text());
    const bool udp = port.map.is_udp();
    const auto& sockets = udp ? udp_sockets : tcp_sockets;
    // On loopback, WSL itself listens for the guest. Beside towline, a wildcard gets only what towline does not want.
    const auto rival = std::ranges::find_if(sockets, [&](const win32::BoundSocket& each) {
      if (!port.map.contains(each.at.port, udp) || each.at.address.is_loopback()) return false;
      return port.process == 0 || (each.process != port.process && port.bound.is_any() && !each.at.address.is_any());
    });
    if (rival != sockets.end()) {
      checks.push_back(taken_by(subject, *rival, udp));
    } else if (port.process == 0) {
      checks.push_back(
          subject.failed(fmt::format("no towline relays it to {}", target),
                         fmt::format("Run `towline service start`, or install the service with every port "
                                     "that you need, as in:\n  towline service install -- forward {} --port {}",
                                     target, join(all, ","))));
    } else if (port.bound.is_loopback()) {
      checks.push_back(
          subject.note(fmt::format("towline listens on {} only, which the LAN cannot reach", port.bound.text())));
    } else {
      checks.push_back(subject.ok(fmt::format("towline listens on {}", port.bound.text())));
    }
  }
  return checks;
}

}  // namespace towline::wsl_doctor
