// The checks of the guest itself.
#include <fmt/core.h>

#include <algorithm>

#include "config/presets.hpp"
#include "proxy/base/text.hpp"
#include "proxy/wsl_doctor/checks_windows.hpp"

namespace towline::wsl_doctor {
namespace {

constexpr const char* kThenRestart = "and run `wsl --shutdown`.";

Check check_systemd(const GuestFacts& facts) {
  const Subject systemd("systemd");
  if (facts.line("proc/1/comm") == "systemd") return systemd.ok("it runs");
  return systemd.failed(
      "it is off, so no service of the cluster starts",
      fmt::format(
          "In the distro, put systemd=true under [boot] in /etc/wsl.conf, {}\nAn old WSL needs `wsl --update` first.",
          kThenRestart));
}

Check check_swap(const GuestFacts& facts) {
  const Subject swap("swap");
  if (facts.lines("proc/swaps").size() < 2) return swap.ok("it is off");  // the first line is a heading
  return swap.check(
      Check::Status::note, "it is on, and kubeadm's kubelet refuses to run with it",
      fmt::format(R"(For kubeadm, put swap=0 under [wsl2] in %UserProfile%\.wslconfig, {})", kThenRestart));
}

Check check_mounts(const GuestFacts& facts) {
  const Subject mounts("mounts");
  for (const auto& line : facts.lines("proc/mounts")) {
    const auto fields = split(line, ' ');
    if (fields.size() <= 6) continue;
    return mounts.failed(
        fmt::format("{} has a space in its options, at which a kubelet ends with \"wrong number of fields\"",
                    fields[1]),
        fmt::format("Docker Desktop makes such a mount. Turn off its WSL integration for this distro, or there run:\n"
                    "  sudo umount {}",
                    shell_word(fields[1])));
  }
  const auto is_shared_root = [](const std::string& line) {
    const auto fields = split(line, ' ');
    return fields.size() > 4 && fields[4] == "/" && line.contains(" shared:");
  };
  if (std::ranges::any_of(facts.lines("proc/self/mountinfo"), is_shared_root)) return mounts.ok("/ is shared");
  return mounts.check(
      Check::Status::note, "/ is not a shared mount, which CSI drivers and some CNIs need",
      fmt::format("In the distro, put command=mount --make-rshared / under [boot] in /etc/wsl.conf, {}", kThenRestart));
}

constexpr const char* kBridgeFilter = "br_netfilter";

// The kernel modules of a node that is reached at these ports.
std::vector<std::string> modules_for(std::span<const Port> ports) {
  std::vector<std::string> modules{"overlay", "nf_conntrack", kBridgeFilter};
  if (std::ranges::any_of(ports, [](const Port& port) { return port.map.protocol == config::Protocol::vxlan; }))
    modules.emplace_back("vxlan");
  if (std::ranges::any_of(ports, [](const Port& port) { return port.map.contains(config::kWireGuardPort, true); }))
    modules.emplace_back("wireguard");
  return modules;
}

Check check_modules(const GuestFacts& facts, std::span<const Port> ports) {
  auto needed = modules_for(ports);
  // Built in, that one has no trace but its settings.
  if (!facts.line("proc/sys/net/bridge/bridge-nf-call-iptables").empty()) std::erase(needed, kBridgeFilter);
  const auto absent = facts.lines("absent");
  std::erase_if(needed, [&](const std::string& name) { return std::ranges::count(absent, name) == 0; });
  const Subject modules("kernel modules");
  if (needed.empty()) return modules.ok("those of a node are there");
  return modules.failed("the guest has no " + join(needed),
                        "Install kmod in the distro, and run `wsl --update`. A custom kernel must be built with them.");
}

}  // namespace

std::string GuestFacts::script(std::span<const Port> ports) {
  return "cd /; PATH=$PATH:/usr/sbin:/sbin; grep -sH . proc/1/comm proc/swaps proc/mounts proc/self/mountinfo "
         "proc/sys/kernel/osrelease proc/sys/net/bridge/bridge-nf-call-iptables sys/class/net/eth0/mtu; "
         "for each in " +
         join(modules_for(ports), " ") +
         "; do "
         "[ -d sys/module/$each ] || modprobe -n $each 2>/dev/null || echo absent:$each; done; "
         "perl -MIO::Socket::INET -e 1 2>/dev/null || echo absent:perl";
}

GuestFacts::GuestFacts(std::string_view output) {
  for (const auto each : split(output, '\n')) {
    if (const auto colon = each.find(':'); colon != std::string_view::npos)
      lines_.emplace(each.substr(0, colon), each.substr(colon + 1));
  }
}

std::vector<std::string> GuestFacts::lines(const std::string& name) const {
  std::vector<std::string> found;
  for (auto [next, end] = lines_.equal_range(name); next != end; ++next) found.push_back(next->second);
  return found;
}

std::string GuestFacts::line(const std::string& name) const {
  return join(lines(name));
}

Checks check_guest(const GuestFacts& facts, std::span<const Port> ports) {
  return {check_systemd(facts), check_swap(facts), check_mounts(facts), check_modules(facts, ports)};
}

}  // namespace towline::wsl_doctor
