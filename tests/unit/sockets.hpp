#pragma once

#include <doctest/doctest.h>

#include <utility>

#include "proxy/event/timer.hpp"
#include "proxy/net/listener.hpp"

namespace towline::test {

// Runs the loop until `done`, which is asked every millisecond.
template <class Done>
void run_until(io::Loop& loop, Done done) {
  const auto deadline = loop.now() + std::chrono::seconds(60);
  io::Timer tick(loop, [&] { loop.stop(); });
  while (!done()) {
    REQUIRE(loop.now() < deadline);
    tick.start(Duration{1});
    loop.run();
  }
}

// The two ends of a loopback connection.
struct Connection {
  explicit Connection(io::Loop& loop) {
    struct Nobody final : io::Observer {
      void on_ready() override {}
    } nobody;
    const auto listener =
        io::Listener::open(loop, {.address = config::IpAddress::loopback_v4()}, false, nobody).value();
    dialled = io::Socket::connect(loop, listener->endpoint()).value();
    run_until(loop, [&] {
      if (auto client = listener->accept()) accepted = std::move(client->socket);
      return accepted && dialled->connected();
    });
  }

  std::unique_ptr<io::Socket> dialled;
  std::unique_ptr<io::Socket> accepted;
};

}  // namespace towline::test
