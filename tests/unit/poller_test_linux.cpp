#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <deque>
#include <string>

#include "proxy/event/poller.hpp"
#include "proxy/net/fast_path.hpp"
#include "proxy/net/tcp/socket_linux.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

namespace {

// A connection that always has more data to move, like a bulk stream.
struct BulkSender final : net::SocketCallbacks {
  BulkSender(event::Loop& loop, char letter, std::string& log) : connection(loop), name(letter), served(log) {}

  void on_ready() override {
    if (!connection.accepted->fast_path()->claim_bulk_turn()) return;
    CHECK(connection.dialled->fast_path()->claim_bulk_turn());  // both directions share the claim
    served += name;
    connection.accepted->yield();
  }

  test::Connection connection;
  char name;
  std::string& served;
};

// Counts the events of one socket.
struct Watched final : net::SocketCallbacks {
  Watched(event::Loop& loop, int fd) : socket(net::LinuxSocket::adopt(loop, os::Descriptor(fd), std::nullopt).value()) {
    socket->set_callbacks(*this);
  }

  void on_ready() override { ++events; }

  std::unique_ptr<net::Socket> socket;
  int events = 0;
};

void add_pairs(event::Loop& loop, std::deque<Watched>& watched, int count) {
  for (int i = 0; i < count; ++i) {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
    for (const int end : ends) watched.emplace_back(loop, end);
  }
}

}  // namespace

TEST_CASE("one stream to a turn moves bulk, in rotation, and one that closes costs the others no turn") {
  const auto loop = event::Loop::create().value();
  std::string served;
  std::deque<BulkSender> senders;
  for (const char letter : {'a', 'b', 'c'}) senders.emplace_back(*loop, letter, served);
  senders.front().connection.dialled->yield();
  loop->poller().run_iteration();  // consume the events left over from connecting
  for (auto& each : senders) {
    each.connection.accepted->set_callbacks(each);
    each.connection.accepted->yield();
  }
  const auto turns = [&](int count) {
    for (int i = 0; i < count; ++i) {
      loop->poller().run_iteration();
      served += '.';
    }
    return std::exchange(served, {});
  };
  CHECK(turns(6) == "a.b.c.a.b.c.");
  senders.pop_front();
  CHECK(turns(4) == "b.c.b.c.");
  senders.pop_front();
  CHECK(turns(2) == "c.c.");
}

TEST_CASE("sockets that are watched all at once get their events, while others close and reuse descriptors") {
  const auto loop = event::Loop::create().value();
  std::deque<Watched> watched;
  const auto replace_last = [&] {
    for (int i = 0; i < 20; ++i) watched.pop_back();
    add_pairs(*loop, watched, 5);
  };
  const auto failed = loop->poller().watch_many(
      [&] {
        add_pairs(*loop, watched, 400);
        replace_last();
      },
      [&] {
        add_pairs(*loop, watched, 5);
        replace_last();
        replace_last();
      });
  CHECK(failed == 0);
  test::run_until(*loop, [&] { return std::ranges::count(watched, 0, &Watched::events) == 0; });
  CHECK(std::ranges::none_of(watched, [](const Watched& each) { return static_cast<bool>(each.socket->error()); }));
}

TEST_CASE("a socket that cannot be watched with the others fails, and its user is told") {
  const auto loop = event::Loop::create().value();
  std::deque<Watched> watched;
  const auto failed = loop->poller().watch_many(
      [&] {
        watched.emplace_back(*loop, open("/dev/null", O_RDWR | O_CLOEXEC));  // which epoll refuses
        add_pairs(*loop, watched, 1);
      },
      [] {});
  CHECK(failed == 1);
  test::run_until(*loop, [&] { return std::ranges::count(watched, 0, &Watched::events) == 0; });
  CHECK(watched.front().socket->error());
  CHECK_FALSE(watched.back().socket->error());
}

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
  while (!dialled->connected()) loop->poller().run_iteration();
  pollfd queue{.fd = static_cast<int>(listener->descriptor().value()), .events = POLLIN, .revents = 0};
  const bool held = poll(&queue, 1, 0) == 0;
  CHECK((held || std::chrono::steady_clock::now() - started > kKernelSendsAckAfter));
  SUBCASE("with bytes") {
    CHECK(dialled->write(std::string_view("hello")).bytes == 5);
  }
  SUBCASE("without") {
    loop->poller().run_iteration();
  }
  CHECK(poll(&queue, 1, 0) == 1);
  CHECK(acknowledges_at_once());
}
