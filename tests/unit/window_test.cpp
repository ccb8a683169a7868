#include <bit>

#include "simulated_streams.hpp"

namespace towline::test {
namespace {

constexpr std::size_t kEightMiB = std::size_t{8} << 20U;

// A download without end, whose reader takes `rate` bytes a second after a first `burst`, as a socket's buffer would.
struct Download {
  void step() {
    static const std::string text = [] {
      Rng rng(1);
      const auto period = random_text(rng, kPeriod, true);
      return period + period;
    }();
    static std::array<char, kPeriod> buffer;
    if (target) target->remote_connect()->report_connected();
    for (std::size_t count = 1; target && count > 0; written += count)
      count = target->write(std::span(text).subspan(written % kPeriod, kPeriod)).bytes;
    burst += rate / (1s / SimulatedTunnel::kStep);
    while (burst > 0) {
      const auto result = client->read(std::span(buffer).first(std::min(burst, kPeriod)));
      if (result.status == IoResult::blocked) break;
      if (result.status != IoResult::moved) FAIL("a download was cut");
      if (text.compare(read % kPeriod, result.bytes, buffer.data(), result.bytes) != 0) FAIL("a byte is wrong");
      read += result.bytes;
      burst -= result.bytes;
    }
  }

  static constexpr std::size_t kPeriod = 60'013;

  std::size_t rate = 0;
  std::size_t burst = 0;
  std::unique_ptr<net::Socket> client;
  std::unique_ptr<net::Socket> target;
  std::size_t written = 0;
  std::size_t read = 0;
};

struct Downloads {
  explicit Downloads(std::uint64_t seed, std::size_t memory = SimulatedTunnel::Options().memory)
      : world(seed, {.window = kEightMiB, .memory = memory}) {
    world.data_link_capacity = kEightMiB;
    world.link_capacity = kEightMiB / 4;
    world.on_stream = [this](tunnel::StreamId stream, auto socket) { all.at(stream - 1).target = std::move(socket); };
    world.run(2s);
  }

  Download& add(std::size_t rate, std::size_t burst = 0) {
    auto& added = all.emplace_back(Download{.rate = rate, .burst = burst, .client = nullptr, .target = nullptr});
    added.client = world.gateway.session.open(6443, Encryption::always, 60s);
    return added;
  }

  void run(Duration time) {
    for (const auto until = world.now + time; world.now < until;) {
      world.step();
      for (auto& each : all) each.step();
      most_used = std::max({most_used, world.gateway.pool.used(), world.agent.pool.used()});
    }
  }

  void upgrade(bool at_gateway) {
    upgrade::RestoredSockets sockets;
    at_gateway ? world.gateway.upgrade(sockets) : world.agent.upgrade(sockets);
    for (auto& each : all) {
      auto& socket = at_gateway ? each.client : each.target;
      if (socket) socket = sockets.take(upgrade::id_of(socket.get()));
      REQUIRE(socket != nullptr);
    }
    at_gateway ? world.agent.session.disconnect() : world.gateway.session.disconnect();
  }

  // Each download must get past all that had been sent, so none may be living on what had already arrived.
  void check_all_go_on() {
    for (auto& each : all) {
      each.rate = 0;
      each.burst = each.written - each.read + 1;
    }
    for (const auto until = world.now + 1min; std::ranges::any_of(all, &Download::burst); run(100ms))
      REQUIRE(world.now < until);
  }

  SimulatedTunnel world;
  std::deque<Download> all;
  std::size_t most_used = 0;
};

TEST_CASE("no slow or stalled reader is reset by a cut or an upgrade, however little memory there is") {
  for_seeds([](std::uint64_t seed) {
    Downloads downloads(seed, seed % 2 == 0 ? kEightMiB : kEightMiB / 32);
    auto& world = downloads.world;
    for (auto count = 1 + world.rng.below(12); count > 0; --count)
      downloads.add(world.rng.one_in(5) ? 0 : std::size_t{10'000} << world.rng.below(6), world.rng.below(1'000'000));
    downloads.run(2s + world.rng.up_to(5s));
    if (const auto fault = world.rng.below(5); fault == 0) {
      world.cut_everything(world.rng.up_to(3s));
    } else if (fault == 1) {
      world.cut_data_links();
    } else if (fault == 2) {
      world.reset_every_link();
    } else {
      downloads.upgrade(fault == 3);
    }
    downloads.run(2s);
    downloads.check_all_go_on();
  });
}

TEST_CASE("a thousand slow readers outlast a cut, within the memory of both ends") {
  Downloads downloads(1, kEightMiB);
  for (int count = 0; count < 1000; ++count) downloads.add(10'000, 30'000);
  downloads.run(2s);
  downloads.world.reset_every_link();
  downloads.run(1s);
  downloads.check_all_go_on();
  CHECK(downloads.most_used <= kEightMiB + (1000 * (2 * tunnel::kMinWindow)));
}

TEST_CASE("room that idle streams were given is taken back when memory runs short") {
  Downloads downloads(1, kEightMiB);
  auto& world = downloads.world;
  world.data_links_get_through = false;
  std::deque<std::unique_ptr<net::Socket>> quiet;
  world.on_stream = [&quiet](tunnel::StreamId /*stream*/, auto socket) { quiet.push_back(std::move(socket)); };
  for (int count = 0; count < 300; ++count) downloads.add(0);
  downloads.run(1s);
  for (auto& each : downloads.all) {
    each.target = std::move(quiet.front());
    quiet.pop_front();
    downloads.run(50ms);
  }
  CHECK(downloads.most_used <= (2 * kEightMiB) + (300 * tunnel::kMinWindow));
}

TEST_CASE("a window follows its reader's rate, on either kind of link") {
  for (const bool own_link : {true, false}) {
    CAPTURE(own_link);
    Downloads downloads(1);
    downloads.world.data_links_get_through = own_link;
    downloads.world.link_capacity = kEightMiB;
    downloads.world.distance = 50ms;
    downloads.run(2s);
    auto& download = downloads.add(5'000'000);
    downloads.run(3s);
    CHECK(download.burst < 200'000);  // it has caught up, and is no longer kept waiting
    download.rate = 250'000;
    downloads.run(30s);
    CHECK(download.burst == 0);
    CHECK(download.written - download.read <= tunnel::kStartWindow);
  }
}

TEST_CASE("on a long path, only a download that lasts gets a link of its own") {
  Downloads downloads(1);
  downloads.world.distance = 50ms;
  downloads.run(2s);
  downloads.add(5'000'000);
  downloads.run(1s);
  CHECK(downloads.world.data_links() == 0);
  downloads.run(1s);
  CHECK(downloads.world.data_links() == 1);
}

TEST_CASE("downloads that slow each other on a full shared link get links of their own") {
  Downloads downloads(1);
  downloads.world.link_capacity = 20'000;
  for (int count = 0; count < 60; ++count) downloads.add(200'000);
  downloads.run(12s);
  CHECK(downloads.world.data_links() == 60);
}

TEST_CASE("a window more than doubles in each round trip, while its reader takes it all") {
  tunnel::Window window;
  for (Duration now = 1s; window.size(SIZE_MAX) < kEightMiB; now += 60ms) {
    const auto before = window.size(SIZE_MAX);
    for (int quarter = 0; quarter < 4; ++quarter) window.record_taken({.now = now, .round_trip = 50ms}, before / 4);
    REQUIRE(window.size(SIZE_MAX) > 2 * before);
  }
}

TEST_CASE("thirty streams that have stalled at full speed leave a new one more than the least window") {
  tunnel::PayloadPool pool(SimulatedTunnel::Options().memory);
  for (int count = 0; count < 30; ++count) pool.recount(0, std::min(std::bit_floor(pool.allowance(0)), kEightMiB));
  CHECK(pool.allowance(0) >= tunnel::kStartWindow);
}

}  // namespace
}  // namespace towline::test
