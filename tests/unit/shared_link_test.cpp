#include "simulated_streams.hpp"

namespace towline::test {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;

TEST_CASE("a stream has a link of its own only while it is busy") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed);
    for (int message = 0; message < 100; ++message) healthy.time_to_cross(*healthy.pair);
    CHECK(healthy.world.data_links() == 0);
    healthy.make_busy(*healthy.pair);
    CHECK(healthy.world.data_links() == 1);
    for (const auto until = healthy.world.now + 8s; healthy.world.now < until;) healthy.time_to_cross(*healthy.pair);
    CHECK(healthy.world.data_links() == 0);
  });
}

TEST_CASE("with resume off a stream keeps the link that it was given, since moving could lose bytes") {
  HealthyTunnel healthy(1, 0s);
  healthy.make_busy(*healthy.pair);
  healthy.wait(1min);
  CHECK(healthy.world.data_links() == 1);
  healthy.time_to_cross(*healthy.pair);
}

TEST_CASE("where no data link gets through, bulk crosses the shared link, and a stalled stream holds one window") {
  HealthyTunnel healthy;
  healthy.world.data_links_get_through = false;
  auto& stalled = *healthy.pair;
  stalled.client.reads = false;
  stalled.target.out += random_text(healthy.world.rng, 2 * kMiB, true);
  healthy.wait(10s);
  CHECK(stalled.target.written == stalled.client.got.size() + tunnel::kStartWindow);
  CHECK(healthy.world.agent.pool.used() == 0);

  auto& other = healthy.add();
  CHECK(healthy.time_to_cross(other) <= 200ms);
  other.target.out += random_text(healthy.world.rng, 2 * kMiB, true);
  healthy.time_to_cross(other);
  stalled.client.reads = true;
  healthy.time_to_cross(stalled);
}

TEST_CASE("on a full shared link, a small message does not wait for every busy stream") {
  HealthyTunnel healthy;
  healthy.world.data_links_get_through = false;
  healthy.world.link_capacity = 10'000;
  for (int count = 0; count < 50; ++count) healthy.add().target.out = random_text(healthy.world.rng, kMiB, true);
  healthy.wait(2s);
  for (int message = 0; message < 20; ++message) CHECK(healthy.time_to_cross(*healthy.pair) <= 200ms);
  CHECK(healthy.pairs.rbegin()->second.client.got.size() < kMiB);
}

TEST_CASE("one login resumes a thousand streams") {
  HealthyTunnel healthy;
  for (int count = 0; count < 1000; ++count) healthy.add().client.reads = false;
  healthy.wait(200ms);
  for (auto& [stream, pair] : healthy.pairs) pair.client.out += '\x80';
  healthy.step();
  healthy.world.reset_every_link();
  healthy.wait(1s);
  CHECK(std::ranges::all_of(healthy.pairs,
                            [](const auto& each) { return each.second.target.got == each.second.client.out; }));
  CHECK(healthy.world.data_links() == 0);
}

TEST_CASE("after an outage, the link of a stream that could not resume gets 5 s to recover") {
  tunnel::StreamState state(1, 60s);
  state.record_link(1, 1);
  REQUIRE(state.on_status({.stream = 1, .generation = 1, .link = 1, .sent = 9, .flags = tunnel::Status::fragile}));
  using enum tunnel::StreamState::LinkAction;
  for (const auto now : {1s, 20s}) CHECK(state.check_progress({.now = now}, false, true, 0) == fine);
  for (const auto now : {21s, 25s}) CHECK(state.check_progress({.now = now}, true, true, 0) == fine);
  CHECK(state.check_progress({.now = 26s}, true, true, 0) == replace_link);
}

TEST_CASE("an end keeps a bounded number of closed streams for a peer that never closes them") {
  HealthyTunnel healthy;
  std::vector<std::unique_ptr<net::Socket>> never_closed;
  healthy.world.on_stream = [&](tunnel::StreamId /*stream*/, auto socket) {
    never_closed.push_back(std::move(socket));
  };
  for (int count = 0; count < 20'000; ++count) healthy.world.gateway.session.open(6443, Encryption::automatic, 1h);
  healthy.wait(2s);
  CHECK(healthy.world.gateway.session.streams() == 16'384 + 1);
  healthy.time_to_cross(*healthy.pair);
}

}  // namespace
}  // namespace towline::test
