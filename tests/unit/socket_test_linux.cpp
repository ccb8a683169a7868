#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "proxy/net/tcp/socket_linux.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

TEST_CASE("a dial holds back its ACK only for bytes that follow at once, and then delays no ACK") {
  const auto loop = event::Loop::create().value();
  struct Ignoring final : net::SocketCallbacks {
    void on_ready() override {}
  } ignoring;
  const auto listener = net::Listener::open(*loop, {.address = IpAddress::loopback_v4()}, false, ignoring).value();
  constexpr std::chrono::milliseconds kKernelSendsAckAfter{40};
  const auto started = std::chrono::steady_clock::now();
  auto dialled = net::Socket::connect(*loop, listener->endpoint()).value();
  const auto acknowledges_at_once = [&] {
    int on = 0;
    socklen_t size = sizeof(on);
    REQUIRE(getsockopt(static_cast<net::LinuxSocket&>(*dialled).fd(), IPPROTO_TCP, TCP_QUICKACK, &on, &size) == 0);
    return on != 0;
  };
  while (!dialled->connected()) loop->run_iteration();
  pollfd queue{.fd = static_cast<int>(listener->descriptor().value()), .events = POLLIN, .revents = 0};
  const bool held = poll(&queue, 1, 0) == 0;
  CHECK((held || std::chrono::steady_clock::now() - started > kKernelSendsAckAfter));
  SUBCASE("with bytes") {
    CHECK(dialled->write(std::string_view("hello")).bytes == 5);
  }
  SUBCASE("without") {
    loop->run_iteration();
  }
  CHECK(poll(&queue, 1, 0) == 1);
  CHECK(acknowledges_at_once());
}
