#include "config/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/io/process.hpp"
#include "proxy/io/stop_signals.hpp"
#include "proxy/route/relay.hpp"

namespace towline::cli {
namespace {

constexpr std::chrono::seconds kRetryListening{1};

// Relays until it is told to stop. `unattended`, it outwaits what would otherwise end it.
Result<void> relay_until_stopped(io::Loop& loop, const config::Config& config, route::Table& table, bool unattended) {
  std::optional<route::Relay> relay;
  Result<void> result;
  bool stopping = false;
  const auto stop = [&] {
    stopping = true;
    relay ? relay->stop() : loop.stop();
  };
  std::string logged;
  const auto on_problem = [&](const Problem& found) {
    if (!unattended && !stopping) {
      result = std::unexpected(found);
      stop();
    } else if (std::exchange(logged, found.what) != found.what) {
      log::at(log::Level::error, "{} Trying again until it works.", config::one_line(found));
    }
  };
  const io::StopSignals signals(loop, stop);
  table.find_guests(on_problem);
  io::Timer retry(loop, [&] { loop.stop(); });
  while (!stopping) {
    const auto bound = relay.emplace(loop, config, table, io::free_descriptors()).listen();
    if (bound) {
      io::announce_ready();
    } else {
      relay.reset();
      on_problem(bound.error());
      retry.start(kRetryListening);
    }
    loop.run();
  }
  return result;
}

}  // namespace

Exit serve(const Invocation& invocation) {
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto loop = io::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  route::Table table(**loop, *config);
  if (const auto sound = table.check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  const auto result = relay_until_stopped(**loop, *config, table, invocation.unattended);
  return result ? Exit::success : fail(Exit::failure, result.error(), invocation.log);
}

}  // namespace towline::cli
