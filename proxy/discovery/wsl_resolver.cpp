#include "proxy/discovery/wsl_resolver.hpp"

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/discovery/wsl_report.hpp"
#include "proxy/net/network.hpp"

namespace towline::discovery {
namespace {

using namespace std::chrono_literals;
using Arguments = std::vector<std::string>;

constexpr Duration kListLimit = 10s;
constexpr Duration kBootLimit = 30s;
// Bounds of the pause before the keep-alive restarts. WSL stops an unused distro after 15 s, so both are shorter.
constexpr Duration kMinPause = 1s;
constexpr Duration kMaxRestartPause = 10s;

std::expected<std::string, ResolveError> ask_wsl(Arguments arguments, std::optional<Duration> limit) {
  const auto launcher = wsl::find_launcher();
  if (!launcher) return launcher;
  arguments.insert(arguments.begin(), *launcher);
  auto finished = event::run_program(arguments, limit);
  if (!finished) return std::unexpected(ResolveError::transient("wsl.exe failed: " + finished.error()));
  if (finished->exit_code != 0) return std::unexpected(wsl::explain_failure(*finished));
  return std::move(finished->out);
}

// The wsl.exe arguments that run `script` in the guest. --exec bypasses the user's shell, which could reinterpret the
// arguments or print a greeting.
Arguments in_guest(const std::string& distro, const std::string& script) {
  Arguments arguments{"--exec", "/bin/sh", "-c", script};
  if (!distro.empty()) arguments.insert(arguments.begin(), {"--distribution", distro});
  return arguments;
}

std::expected<void, ResolveError> check_running(const std::string& distro) {
  const auto running = ask_wsl({"--list", "--running", "--quiet"}, kListLimit);
  if (!running) return std::unexpected(running.error());
  const auto names = decode_text(*running);
  if (std::ranges::count(split(names, '\n'), distro) > 0) return {};
  return std::unexpected(ResolveError{.problem = {.what = fmt::format("the distro {} is stopped", quote(distro)),
                                                  .fix = "Start it; with the WSL keep-alive off, towline does not."},
                                      .kind = ResolveError::Kind::absent});
}

bool is_own_address(const IpAddress& address) {
  return std::ranges::any_of(net::list_interfaces().value_or(std::vector<net::Interface>()),
                             [&](const net::Interface& link) { return link.network.address == address; });
}

ResolveResult find_guest(const std::string& wanted, bool may_start) {
  const auto list = ask_wsl({"--list", "--verbose"}, kListLimit);
  if (!list) return std::unexpected(list.error());
  const auto distro = wsl::choose_distro(wsl::parse_distros(*list), wanted);
  if (!distro) return std::unexpected(distro.error());
  if (!may_start) {
    if (const auto running = check_running(distro->name); !running) return std::unexpected(running.error());
  }
  const auto report = ask_wsl(in_guest(distro->name, wsl::guest_script()), kBootLimit);
  if (!report) return std::unexpected(report.error());
  auto answer = wsl::parse_guest_report(*report);
  if (answer && is_own_address(answer->front())) return std::unexpected(wsl::mirrored());
  return answer;
}

}  // namespace

// There is no periodic refresh: each look-up runs a command in the guest, which would itself keep it alive.
WslResolver::WslResolver(event::Loop& loop, const config::WslTarget& spec, bool keepalive)
    : Resolver(loop, spec.name(),
               {.find = std::bind_front(find_guest, spec.distro, keepalive),
                .interval = std::nullopt,
                .retry = 30s,
                .min_interval = 2s}),
      distro_(spec.distro),
      keepalive_(keepalive),
      keepalive_work_(loop),
      restart_(loop, [this] { start_keepalive(); }),
      log_(loop) {}

Result<void> WslResolver::check_platform() const {
  return wsl::check_platform();
}

void WslResolver::on_found() {
  if (keepalive_ && !keepalive_work_.running() && !restart_.running()) start_keepalive();
}

void WslResolver::start_keepalive() {
  keepalive_since_ = loop().now();
  // `read` waits for the end of stdin, which comes when this process dies.
  const auto wait = [arguments = in_guest(distro_, "read -r line; exit 0")] {
    const auto result = ask_wsl(arguments, std::nullopt);
    return result ? std::string("it exited") : result.error().problem.what;
  };
  if (!keepalive_work_.start(wait, [this](const std::string& why) { on_keepalive_ended(why); }))
    on_keepalive_ended("there is no thread for it");
}

void WslResolver::on_keepalive_ended(const std::string& why) {
  pause_ = loop().now() - keepalive_since_ > kMaxRestartPause ? kMinPause
                                                              : std::clamp(pause_ * 2, kMinPause, kMaxRestartPause);
  log_.write(log::Level::warning, fmt::format("the keep-alive of {} ended ({}); starting it again", name(), why));
  restart_.start(pause_);
  refresh();  // the guest may come back at another address
}

}  // namespace towline::discovery
