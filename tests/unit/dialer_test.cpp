#include "proxy/target/dialer.hpp"

#include "tests/unit/sockets.hpp"

namespace towline::target {
namespace {

// Connects only when the test says so.
struct SlowSocket final : net::Socket {
  net::IoResult read(std::span<char> /*buffer*/) override { return {}; }
  net::IoResult write(std::span<const char> /*bytes*/) override { return {}; }
  void shutdown_write() override {}
  [[nodiscard]] std::size_t unsent() const override { return 0; }
  void yield() override {}
  void apply_linger(bool /*reset*/) override {}

  void answer() {
    set_connected();
    notify();
  }
};

struct SlowProvider final : Provider {
  [[nodiscard]] const std::vector<Destination>& destinations() const override { return all; }
  [[nodiscard]] std::string last_error() const override { return ""; }
  [[nodiscard]] std::string describe(const Destination& /*to*/, std::uint16_t /*port*/) const override { return "t"; }
  DialResult connect(const Destination& /*to*/, std::uint16_t /*port*/, const ClientInfo& /*client*/) override {
    if (!open) return std::unexpected(Error::refused());
    auto socket = std::make_unique<SlowSocket>();
    dialled = socket.get();
    return socket;
  }

  std::vector<Destination> all{std::string("t")};
  bool open = false;
  SlowSocket* dialled = nullptr;
};

struct HeldClient final : Dialer::Callbacks {
  HeldClient(event::Loop& loop, LoadBalancer& balancer)
      : dialer(loop, balancer, {.limit = std::chrono::hours(1)}, {}, *this) {
    dialer.start();
  }
  void on_dialled(std::unique_ptr<net::Socket> socket) override { target = std::move(socket); }
  void on_dial_failed() override { given_up = true; }

  Dialer dialer;
  std::unique_ptr<net::Socket> target;
  bool given_up = false;
};

TEST_CASE("a client whose hold ends after a target has answered another is served too") {
  const auto loop = event::Loop::create().value();
  const auto provider = std::make_shared<SlowProvider>();
  Target target(*loop, provider, {.label = "t", .quiet = true});
  const LocalAddresses local_addresses(*loop);
  LoadBalancer balancer(*loop, local_addresses, {&target});
  const auto await_dial = [&](const HeldClient& client) {
    while (provider->dialled == nullptr && !client.given_up) loop->run_iteration();
    REQUIRE_FALSE(client.given_up);
    return std::exchange(provider->dialled, nullptr);
  };
  HeldClient first(*loop, balancer);
  provider->open = true;
  auto* slow = await_dial(first);
  provider->open = false;
  HeldClient second(*loop, balancer);
  provider->open = true;
  // Moves the loop's clock, so that the answer counts as later than the second client's failure.
  test::run_until(*loop, [&, failed_at = loop->now()] { return loop->now() > failed_at; });
  slow->answer();
  REQUIRE(first.target != nullptr);

  SUBCASE("it pauses after a failure") {
    second.dialer.stop_holding();
    slow = await_dial(second);
  }
  SUBCASE("it is dialling") {
    slow = await_dial(second);
    second.dialer.stop_holding();
    event::Timer later(*loop, [&] { loop->stop(); });
    later.start(Duration{2});
    loop->run();
    REQUIRE_FALSE(second.given_up);
  }
  slow->answer();
  CHECK(second.target != nullptr);
}

}  // namespace
}  // namespace towline::target
