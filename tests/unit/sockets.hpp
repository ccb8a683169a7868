#pragma once

#include <doctest/doctest.h>

#include <utility>

#include "proxy/event/timer.hpp"
#include "proxy/net/tcp/listener.hpp"

namespace towline::test {

// Runs the loop until `done` returns true, checking every millisecond.
template <class Done>
void run_until(event::Loop& loop, Done done) {
  const auto deadline = loop.now() + std::chrono::seconds(60);
  event::Timer tick(loop, [&] { loop.stop(); });
  while (!done()) {
    REQUIRE(loop.now() < deadline);
    tick.start(Duration{1});
    loop.run();
  }
}

// The two ends of a loopback connection.
struct Connection {
  explicit Connection(event::Loop& loop) {
    struct NullCallbacks final : net::SocketCallbacks {
      void on_ready() override {}
    } none;
    const auto listener = net::Listener::open(loop, {.address = IpAddress::loopback_v4()}, false, none).value();
    dialled = net::Socket::connect(loop, listener->endpoint()).value();
    run_until(loop, [&] {
      if (auto client = listener->accept()) accepted = std::move(client->socket);
      return accepted && dialled->connected();
    });
  }

  std::unique_ptr<net::Socket> dialled;
  std::unique_ptr<net::Socket> accepted;
};

}  // namespace towline::test
