#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/discovery/providers.hpp"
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
  if (!finished) return unresolved(ResolveError::Kind::transient, "wsl.exe failed: " + finished.error());
  if (finished->exit_code != 0) return wsl::explain_failure(*finished);
  return std::move(finished->out);
}

// The wsl.exe arguments that run `script` in the guest. --exec bypasses the user's shell, which could reinterpret the
// arguments or print a greeting.
Arguments in_guest(const std::string& distro, const std::string& script) {
  Arguments arguments{"--exec", "/bin/sh", "-c", script};
  if (!distro.empty()) arguments.insert(arguments.begin(), {"--distribution", distro});
  return arguments;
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
    const auto running = ask_wsl({"--list", "--running", "--quiet"}, kListLimit);
    if (!running) return std::unexpected(running.error());
    if (const auto names = decode_text(*running); std::ranges::count(split(names, '\n'), distro->name) == 0) {
      return unresolved(ResolveError::Kind::absent, fmt::format("the distro {} is stopped", quote(distro->name)),
                        "Start it; with the WSL keep-alive off, towline does not.");
    }
  }
  const auto report = ask_wsl(in_guest(distro->name, wsl::kGuestScript), kBootLimit);
  if (!report) return std::unexpected(report.error());
  auto answer = wsl::parse_guest_report(*report);
  if (answer && is_own_address(answer->front())) return wsl::mirrored();
  return answer;
}

// Finds the address of a WSL 2 distro, which changes from boot to boot. WSL stops a distro 15 s after its last wsl.exe
// has ended, whatever runs in it, so `keepalive` keeps one wsl.exe running. Without it, a stopped distro stays stopped.
class WslResolver final : public Resolver {
 public:
  // There is no periodic refresh: each look-up runs a command in the guest, which would itself keep it alive.
  WslResolver(event::Loop& loop, const config::WslTarget& spec, bool keepalive)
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

  [[nodiscard]] bool is_guest() const override { return true; }
  [[nodiscard]] Result<void> check_platform() const override { return wsl::check_platform(); }

 private:
  void on_found() override {
    if (keepalive_ && !keepalive_work_.running() && !restart_.running()) start_keepalive();
  }

  void start_keepalive() {
    keepalive_since_ = loop().now();
    // `read` waits for the end of stdin, which comes when this process dies.
    const auto wait = [arguments = in_guest(distro_, "read -r line; exit 0")] {
      const auto result = ask_wsl(arguments, std::nullopt);
      return result ? std::string("it exited") : result.error().problem.what;
    };
    if (!keepalive_work_.start(wait, [this](const std::string& why) { on_keepalive_ended(why); }))
      on_keepalive_ended("there is no thread for it");
  }

  void on_keepalive_ended(const std::string& why) {
    pause_ = loop().now() - keepalive_since_ > kMaxRestartPause ? kMinPause
                                                                : std::clamp(pause_ * 2, kMinPause, kMaxRestartPause);
    log_.write(log::Level::warning, fmt::format("the keep-alive of {} ended ({}); starting it again", name(), why));
    restart_.start(pause_);
    refresh();  // the guest may come back at another address
  }

  std::string distro_;
  bool keepalive_;
  Duration keepalive_since_{0};
  Duration pause_{0};
  event::Work keepalive_work_;
  event::Timer restart_;
  log::Throttle log_;
};

}  // namespace

Provided Providers::provider_for(const config::WslTarget& spec, const Context& context) {
  const bool keepalive = context.config.wsl_keepalive;
  const auto search = searches_.get({spec, fmt::format("{}", keepalive)},
                                    [&] { return std::make_shared<WslResolver>(loop_, spec, keepalive); });
  return {.provider = search, .resolver = search.get()};
}

}  // namespace towline::discovery
