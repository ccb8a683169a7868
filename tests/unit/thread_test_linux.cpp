#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "proxy/workers/handle.hpp"
#include "tests/unit/simulated_tunnel.hpp"
#include "tests/unit/sockets.hpp"

namespace towline::test {
namespace {

#ifdef NDEBUG
constexpr bool kHasAssertions = false;
#else
constexpr bool kHasAssertions = true;
#endif

// Runs `action` in a child process.
bool fails_an_assertion(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGABRT, SIG_DFL);
    close(STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

bool fails_only_on_another_thread(const std::function<void()>& action) {
  return !fails_an_assertion(action) && fails_an_assertion([&] { std::thread(action).join(); });
}

struct Unconcerned final : pump::Transfer::Callbacks {
  void on_run(pump::Moved /*moved*/) override {}
};

TEST_CASE("using an object from the wrong thread fails an assertion" * doctest::skip(!kHasAssertions)) {
  const auto loop = event::Loop::create().value();
  pump::PipePool pipes(*loop, 0);
  pump::Resources resources(*loop, pipes);
  Connection near(*loop);
  Connection far(*loop);
  Unconcerned owner;
  auto transfer = std::make_unique<pump::Transfer>(
      resources, pump::Transfer::Sockets{std::move(near.accepted), std::move(far.dialled)}, owner);
  event::Timer timer(*loop, [] {});
  SimulatedTunnel tunnel(1, {});

  CHECK(fails_only_on_another_thread([&] { transfer->run(); }));
  CHECK(fails_only_on_another_thread([&] { std::ignore = transfer->progress(); }));
  CHECK(fails_only_on_another_thread([&] { std::ignore = near.dialled->unsent(); }));
  CHECK(fails_only_on_another_thread([&] { timer.start(Duration{1}); }));
  CHECK(fails_only_on_another_thread([&] { tunnel.gateway.session.tick(); }));
  CHECK(fails_an_assertion([&] {
    workers::Pool pool(resources, 1);
    const auto& kept = *transfer;
    pool.choose()->take(std::move(transfer), [](auto /*returned*/, bool /*again*/) {});
    std::ignore = kept.progress();
    _exit(0);
  }));
}

}  // namespace
}  // namespace towline::test
