#include "proxy/discovery/wsl_guest.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/net/network.hpp"

namespace towline::discovery::wsl {
namespace {

constexpr std::chrono::seconds kListLimit{10};
constexpr std::chrono::seconds kBootLimit{30};

std::expected<std::string, ResolveError> ask_wsl(std::vector<std::string> arguments, std::optional<Duration> limit) {
  const auto launcher = find_launcher();
  if (!launcher) return launcher;
  arguments.insert(arguments.begin(), *launcher);
  auto finished = event::run_program(arguments, limit);
  if (!finished) return unresolved(ResolveError::Kind::transient, "wsl.exe failed: " + finished.error());
  if (finished->exit_code != 0) return explain_failure(*finished);
  return std::move(finished->out);
}

bool is_own_address(const IpAddress& address) {
  return std::ranges::any_of(net::list_interfaces().value_or(std::vector<net::Interface>()),
                             [&](const net::Interface& link) { return link.network.address == address; });
}

}  // namespace

std::expected<Distro, ResolveError> find_distro(const std::string& wanted) {
  const auto list = ask_wsl({"--list", "--verbose"}, kListLimit);
  return list ? choose_distro(parse_distros(*list), wanted) : std::unexpected(list.error());
}

ResolveResult find_guest(const std::string& wanted, bool may_start, const std::vector<config::PortMap>& ports) {
  const auto distro = find_distro(wanted);
  if (!distro) return std::unexpected(distro.error());
  if (!may_start) {
    const auto running = ask_wsl({"--list", "--running", "--quiet"}, kListLimit);
    if (!running) return std::unexpected(running.error());
    if (const auto names = decode_text(*running); std::ranges::count(split(names, '\n'), distro->name) == 0) {
      return unresolved(ResolveError::Kind::absent, fmt::format("the distro {} is stopped", quote(distro->name)),
                        "Start it; with the WSL keep-alive off, towline does not.");
    }
  }
  const auto report = run_in_guest(distro->name, kGuestScript, kBootLimit);
  if (!report) return std::unexpected(report.error());
  auto answer = parse_guest_report(*report, ports);
  if (answer && is_own_address(answer->front())) return mirrored(ports);
  return answer;
}

std::expected<std::string, ResolveError> run_in_guest(const std::string& distro, const std::string& script,
                                                      std::optional<Duration> limit) {
  // --exec bypasses the user's shell, which could reinterpret the arguments or print a greeting.
  std::vector<std::string> arguments{"--exec", "/bin/sh", "-c", script};
  if (!distro.empty()) arguments.insert(arguments.begin(), {"--distribution", distro});
  return ask_wsl(std::move(arguments), limit);
}

}  // namespace towline::discovery::wsl
