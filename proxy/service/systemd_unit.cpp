#include "proxy/service/systemd_unit.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "proxy/base/text.hpp"

namespace towline::service {
namespace {

constexpr std::chrono::seconds kTimeAfterDrain{5};

// Quotes one argument for a unit file. % and $ are doubled, since they start a specifier and a variable even in quotes
// (systemd.service(5), "Command lines").
std::string word(std::string_view argument) {
  std::string doubled;
  for (const char c : argument) {
    if (c == '%' || c == '$') doubled += c;
    if (c == '"' || c == '\\') doubled += '\\';
    doubled += c;
  }
  const auto escaped = printable(doubled);  // systemd reads \xNN too
  return escaped.empty() || escaped.find_first_of(" \"'\\;") != std::string::npos ? '"' + escaped + '"' : escaped;
}

}  // namespace

std::string systemd_unit(const std::string& name, const std::vector<std::string>& command,
                         const config::Config& config) {
  const bool has_state = config.has_tunnel() || config.has_kube_target();
  auto state = has_state ? fmt::format("StateDirectory={}\nStateDirectoryMode=0700\n", name) : "";
  if (config.gateway) state += fmt::format("{}\n", kGatewayMark);
  const auto reload =
      command.at(1) == "run" ? fmt::format("ExecReload={} reload --name $MAINPID\n", word(command.front())) : "";
  return fmt::format(R"({}
[Unit]
Description=towline relay
After=network.target
# A port that is still taken, or an address that is not there yet, is tried until it works.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={}
{}WatchdogSec=30
Restart=on-failure
RestartSec=2
RestartPreventExitStatus=2
TimeoutStopSec={}
{}
DynamicUser=yes
AmbientCapabilities=CAP_NET_BIND_SERVICE
CapabilityBoundingSet=CAP_NET_BIND_SERVICE
LockPersonality=yes
MemoryDenyWriteExecute=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
SystemCallFilter=~@privileged
UMask=0077

[Install]
WantedBy=multi-user.target
)",
                     kUnitMark, fmt::join(command | std::views::transform(word), " "), reload,
                     (std::chrono::ceil<std::chrono::seconds>(config.drain) + kTimeAfterDrain).count(), state);
}

std::string command_of_unit(std::string_view unit) {
  for (const auto line : split(unit, '\n')) {
    if (!line.starts_with("ExecStart=")) continue;
    const auto after_program = line.starts_with("ExecStart=\"") ? line.find("\" ") + 1 : line.find(' ');
    return std::string(trim(line.substr(std::min(after_program, line.size()))));
  }
  return "";
}

bool has_same_environment(std::string_view one, std::string_view other) {
  const auto settings = [](std::string_view unit) {
    auto lines = split(unit, '\n');
    std::erase_if(lines, [](std::string_view line) {
      return line.empty() || line.starts_with('#') || line.starts_with("Exec") || line.starts_with("TimeoutStopSec=");
    });
    return lines;
  };
  return settings(one) == settings(other);
}

}  // namespace towline::service
