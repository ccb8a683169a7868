#include "proxy/discovery/wsl_report.hpp"

#include <algorithm>

#include "config/presets.hpp"
#include "proxy/base/encoding.hpp"

namespace towline::discovery::wsl {
namespace {

using Kind = ResolveError::Kind;

Unresolved version_1(std::string_view distro) {
  return unresolved(Kind::fatal,
                    "the distro runs on WSL 1, which shares the ports of Windows and cannot run Kubernetes",
                    fmt::format("Convert it with: wsl --set-version {} 2", distro));
}

Unresolved no_distros() {
  return unresolved(Kind::fatal, "this user has no WSL distro",
                    "Install one with `wsl --install`, or run towline as the user who has it.");
}

constexpr std::string_view kBackToNat =
    R"(set networkingMode=nat in %UserProfile%\.wslconfig and run `wsl --shutdown`.)";

}  // namespace

Unresolved not_installed() {
  return unresolved(Kind::fatal, "WSL is not installed",
                    "Install it with `wsl --install`, as administrator, and restart Windows.");
}

Unresolved local_system() {
  return unresolved(Kind::fatal, "WSL cannot be used by LocalSystem, since each distro belongs to one user",
                    "As that user, run `towline service install -- forward wsl`, which starts towline at logon.");
}

Unresolved mirrored(const std::vector<config::PortMap>& ports) {
  static constexpr const char* kWhat =
      "WSL uses mirrored networking, so the guest already shares this host's addresses and ports";
  // That mode passes on only the ports that a process binds. The kernel has VXLAN and WireGuard, and NodePorts, which
  // come as a range, are mere rules.
  std::vector<config::PortMap> unbound;
  std::ranges::copy_if(ports, std::back_inserter(unbound), [](const config::PortMap& map) {
    return map.is_range() || map.protocol == config::Protocol::vxlan ||
           (map.is_udp() && map.target_port() == config::kWireGuardPort);
  });
  if (!unbound.empty()) {
    return unresolved(
        Kind::conflicting, kWhat,
        fmt::format("That mode does not pass VXLAN, WireGuard or NodePorts to the guest, and you relay {}.\n"
                    "So {}",
                    list_text(unbound), kBackToNat));
  }
  std::string rules;
  for (const bool udp : {false, true}) {
    std::vector<std::string> numbers;
    for (const auto& map : ports) {
      if (map.is_udp() == udp) numbers.push_back(std::to_string(map.target_port()));
    }
    if (numbers.empty()) continue;
    rules += fmt::format(
        "  New-NetFirewallHyperVRule -Name controller-{0} -DisplayName controller-{0} -Direction Inbound "
        "-VMCreatorId '{{40E0AC32-46A5-438A-A0B2-2B479E8F2E90}}' -Protocol {0} -LocalPorts {1}\n",
        udp ? "UDP" : "TCP", join(numbers, ","));
  }
  return unresolved(Kind::conflicting, kWhat,
                    fmt::format("These ports need no relay. Let them through the Hyper-V firewall, as administrator in "
                                "PowerShell:\n{}To use towline instead, {}",
                                rules, kBackToNat));
}

std::vector<Distro> parse_distros(std::string_view output) {
  const auto text = decode_text(output);
  std::vector<Distro> distros;
  for (auto line : split(text, '\n')) {
    if (!line.ends_with(" 1") && !line.ends_with(" 2")) continue;  // the heading, or a notice
    const bool is_default = line.starts_with('*');
    line = trim(line.substr(is_default ? 1 : 0));
    // The name ends at the first double space, since columns are padded. A translated state can contain single spaces.
    distros.push_back({.name = std::string(line.substr(0, line.find("  "))),
                       .is_default = is_default,
                       .version_1 = line.ends_with('1')});
  }
  return distros;
}

std::expected<Distro, ResolveError> choose_distro(const std::vector<Distro>& distros, const std::string& wanted) {
  if (distros.empty()) return no_distros();
  const auto found = std::ranges::find_if(distros, [&](const Distro& distro) {
    return wanted.empty() ? distro.is_default : lower(distro.name) == lower(wanted);
  });
  if (found == distros.end()) {
    return unresolved(Kind::fatal,
                      wanted.empty() ? "WSL has no default distro" : "WSL has no distro called " + quote(wanted),
                      fmt::format("Name one of this user's: {}.", list_text(distros)));
  }
  if (found->version_1) return version_1(printable(found->name));
  return *found;
}

ResolveResult parse_guest_report(std::string_view output, const std::vector<config::PortMap>& ports) {
  const auto text = decode_text(output);
  for (const auto line : split(text, '\n')) {
    if (!line.starts_with("mode ")) continue;  // an old WSL has no wslinfo
    const auto mode = line.substr(5);
    if (mode == "mirrored") return mirrored(ports);
    if (mode == "wsl1") return version_1("DISTRO");
    if (mode == "none" || mode == "virtioproxy" || mode == "consomme") {
      // The last two open the guest's ports on this host themselves.
      return unresolved(
          Kind::conflicting, fmt::format("in WSL's networking mode \"{}\" the guest has no address to dial", mode),
          fmt::format("WSL falls back to that mode when it cannot set up its network. Check that the "
                      "Windows feature Virtual Machine Platform is on,\nand that the service hns (Host "
                      "Network Service) is not disabled; then restart Windows.\nIf you chose the mode, {}",
                      kBackToNat));
    }
  }
  if (const auto address = default_route_source(text)) return std::vector{*address};
  return unresolved(Kind::transient, "the guest has no default route with an address of its own",
                    "If this lasts, run `wsl --shutdown`.");
}

Unresolved explain_failure(const event::ProcessResult& finished) {
  const auto text = lower(decode_text(finished.out) + decode_text(finished.err));
  const auto says = [&](auto... codes) { return (text.contains(codes) || ...); };
  if (says("wsl_e_local_system_not_supported", "0x8004032e")) return local_system();
  if (says("wsl_e_default_distro_not_found", "aka.ms/wslstore")) return no_distros();
  if (says("wsl_e_wsl_optional_component_required", "0x8007019e", "aka.ms/wslinstall")) return not_installed();
  // When the WSL feature is off, the wsl.exe of Windows 10 answers every command with its usage text.
  if (says("--install") && says("--help") && !says("--exec")) return not_installed();
  // With no distro installed, current versions print no error code, only a hint to list the installable ones.
  if (says("--list --online") && !says("--exec")) return no_distros();
  return unresolved(Kind::transient, "wsl.exe failed: " + event::error_summary(finished));
}

}  // namespace towline::discovery::wsl
