#include <algorithm>

#include "proxy/discovery/providers.hpp"
#include "proxy/discovery/wsl_guest.hpp"
#include "proxy/discovery/wsl_platform.hpp"

namespace towline::discovery {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookUpPause = 2s;
constexpr Duration kLookUpPauseWhileKept = 60s;
// Bounds of the pause before the keep-alive restarts. WSL stops an unused distro after 15 s, so both are shorter.
constexpr Duration kMinPause = 1s;
constexpr Duration kMaxRestartPause = 10s;

// Finds the address of a WSL 2 distro, which changes from boot to boot. WSL stops a distro 15 s after its last wsl.exe
// has ended, whatever runs in it, so `keepalive` keeps one wsl.exe running. Without it, a stopped distro stays stopped.
class WslResolver final : public Resolver {
 public:
  // There is no periodic refresh: each look-up runs a command in the guest, which would itself keep it alive.
  WslResolver(event::Loop& loop, const config::WslTarget& spec, bool keepalive)
      : Resolver(loop, spec.name(),
                 {.find = nullptr, .interval = std::nullopt, .retry = 30s, .min_interval = kLookUpPause}),
        distro_(spec.distro),
        keepalive_(keepalive),
        keepalive_work_(loop),
        restart_(loop, [this] { start_keepalive(); }),
        log_(loop) {}

  void set_ports(const std::vector<config::PortMap>& ports) {
    options().find = std::bind_front(wsl::find_guest, distro_, keepalive_, ports);
  }

  // The guest keeps its address for as long as the keep-alive runs, so a failed dial then has another cause.
  void refresh() override {
    const bool kept = keepalive_work_.running() && !restart_.running() && found_since(keepalive_since_);
    options().min_interval = kept ? kLookUpPauseWhileKept : kLookUpPause;
    Resolver::refresh();
  }

  [[nodiscard]] bool is_guest() const override { return true; }
  [[nodiscard]] Result<void> check_platform() const override { return wsl::check_platform(); }

 private:
  // Also in a mode that cannot be relayed, or each look-up would boot the distro for WSL to stop it again.
  void on_answer() override {
    if (failed_as(ResolveError::Kind::fatal)) return;  // there is no such distro
    if (!keepalive_ || keepalive_work_.running() || restart_.running()) return;
    // After a fatal answer, the process may be about to end.
    fatal() ? restart_.start(kMinPause) : start_keepalive();
  }

  void start_keepalive() {
    keepalive_since_ = loop().now();
    // `read` waits for the end of stdin, which comes when this process dies.
    const auto wait = [distro = distro_] {
      const auto result = wsl::run_in_guest(distro, "read -r line; exit 0", std::nullopt);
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
  static_cast<WslResolver&>(*search).set_ports(context.config.ports_to(spec));
  return {.provider = search, .resolver = search.get()};
}

}  // namespace towline::discovery
