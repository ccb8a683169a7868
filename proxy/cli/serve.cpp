#include <algorithm>

#include "config/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/io/process.hpp"
#include "proxy/io/stop_signals.hpp"
#include "proxy/route/relay.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::seconds kRetryListening{1};

// Relays until it is told to stop. `unattended`, it outwaits what would otherwise end it.
class Server {
 public:
  Server(io::Loop& loop, const config::Config& config, route::Table& table, bool unattended)
      : loop_(loop),
        config_(config),
        table_(table),
        unattended_(unattended),
        retry_(loop, [this] { loop_.stop(); }),
        signals_(loop, [this] {
          stopping_ = true;
          wind_down();
        }) {}

  Result<void> run() {
    table_.find_guests([this](const Problem& found) { on_problem(found); });
    while (!stopping_) {
      // In WSL's mirrored mode the guest needs these very ports.
      if (std::ranges::any_of(table_.guests(), &target::Host::hopeless) || !listen()) retry_.start(kRetryListening);
      loop_.run();
      retry_.stop();
      relay_.reset();
    }
    return result_;
  }

 private:
  bool listen() {
    const auto bound = relay_.emplace(loop_, config_, table_, io::free_descriptors()).listen();
    if (bound) {
      io::announce_ready();
      return true;
    }
    relay_.reset();
    if (std::ranges::none_of(table_.guests(), &target::Host::awaits_first_answer)) {
      on_problem(bound.error());
    } else if (std::exchange(logged_, "waiting") != "waiting") {
      log::info("{}; waiting for WSL, which may tell why", bound.error().what);
    }
    return false;
  }

  void on_problem(const Problem& found) {
    if (stopping_) return;
    if (!unattended_) {
      result_ = std::unexpected(found);
      stopping_ = true;
    } else if (std::exchange(logged_, found.what) != found.what) {
      log::at(log::Level::error, "{} Trying again until it works.", config::one_line(found));
    }
    if (relay_ || stopping_) wind_down();
  }

  void wind_down() { relay_ ? relay_->stop() : loop_.stop(); }

  io::Loop& loop_;
  const config::Config& config_;
  route::Table& table_;
  bool unattended_;
  bool stopping_ = false;
  std::string logged_;
  Result<void> result_;
  std::optional<route::Relay> relay_;
  io::Timer retry_;
  io::StopSignals signals_;
};

}  // namespace

Exit serve(const Invocation& invocation) {
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto loop = io::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  route::Table table(**loop, *config);
  if (const auto sound = table.check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  const auto result = Server(**loop, *config, table, invocation.unattended).run();
  return result ? Exit::success : fail(Exit::failure, result.error(), invocation.log);
}

}  // namespace towline::cli
