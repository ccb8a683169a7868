#include <csignal>

#include "proxy/event/stop_signals.hpp"
#include "proxy/os/exec.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

TEST_CASE("under nohup, a SIGHUP that arrives during an upgrade stays pending") {
  const auto loop = event::Loop::create().value();
  std::signal(SIGHUP, SIG_IGN);
  {
    const event::StopSignals signals(*loop, [](event::Stop /*how*/) {}, [] {}, [] {});
    const os::BlockedSignals blocked;
    std::raise(SIGHUP);
    sigset_t pending{};
    signals.pass_on([&] { sigpending(&pending); });
    CHECK(sigismember(&pending, SIGHUP) == 1);
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR2}) std::signal(number, SIG_DFL);
}
