#include "simulated_streams.hpp"

namespace towline::test {
namespace {

constexpr std::size_t kWindow = 65536;

void check_as_in_calm(const Run& run) {
  for (const auto& [stream, pair] : run.pairs) {
    INFO("stream ", tunnel::StreamId{stream});
    check_whole_or_reset(pair.client, pair.target);
    check_whole_or_reset(pair.target, pair.client);
    if (pair.refused) {
      REQUIRE(small_hello().starts_with(pair.target.got));  // so a retry on another target is safe
    } else {
      check_unharmed(pair.client, pair.target);
      check_unharmed(pair.target, pair.client);
    }
  }
}

TEST_CASE("in a storm, every stream ends as it would have in calm") {
  std::map<std::string, std::size_t> moves;
  for (const auto& options : {SimulatedTunnel::Options{}, {.window = kWindow}, {.memory = 2 * kWindow}}) {
    for_seeds([&](std::uint64_t seed) {
      Run run(seed, 1h, options);
      run.storm();
      for (const auto* move : {"new link", "lost its link", "turned quiet"})
        moves[move] += run.world.gateway.noted(move);
      check_as_in_calm(run);
    });
  }
  CHECK(moves["new link"] > 200);
  CHECK(moves["lost its link"] > 200);
  CHECK(moves["turned quiet"] > 10);
}

TEST_CASE("in a storm with upgrades of either end, every stream ends as it would have in calm") {
  std::size_t upgrades = 0;
  for_seeds([&](std::uint64_t seed) {
    Run run(seed, 1h, {.window = seed % 2 == 0 ? kWindow : SimulatedTunnel::Options().window});
    run.storm(true);
    check_as_in_calm(run);
    upgrades += run.upgrades;
  });
  CHECK(upgrades > 500);
}

TEST_CASE("in a storm with streams on slow threads, every stream ends as it would have in calm") {
  const auto loop = event::Loop::create().value();
  std::size_t stays = 0;
  for (const bool with_upgrades : {false, true}) {
    for_seeds([&](std::uint64_t seed) {
      Run run(seed, 1h, {.window = seed % 2 == 0 ? kWindow : SimulatedTunnel::Options().window});
      run.workers_loop = loop.get();
      run.storm(with_upgrades);
      check_as_in_calm(run);
      stays += run.stays;
    });
  }
  CHECK(stays > 1000);
}

TEST_CASE("in a storm with too little time to resume, every stream ends whole or reset") {
  for (const auto& [resume, cause] : {std::tuple{Duration{0}, "resume is off"}, {2s, "too long"}}) {
    std::size_t lost = 0;
    for_seeds([&, time = resume, why = cause](std::uint64_t seed) {
      Run run(seed, time, {});
      run.storm();
      lost += run.world.gateway.noted(why) + run.world.agent.noted(why);
      for (const auto& [stream, pair] : run.pairs) {
        check_whole_or_reset(pair.client, pair.target);
        check_whole_or_reset(pair.target, pair.client);
      }
    });
    INFO(std::string(cause));
    CHECK(lost > 0);
  }
}

TEST_CASE("by the simulated clock, a silent failure is mended within 8 s, and an outage within 3 s of its end") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed);
    if (seed % 2 == 0) healthy.make_busy(*healthy.pair);
    healthy.wait(healthy.world.rng.up_to(3s));
    healthy.world.cut_data_links();
    CHECK(healthy.time_to_cross(*healthy.pair) <= 8s);
    healthy.wait(healthy.world.rng.up_to(3s));
    healthy.world.cut_everything(0s);
    CHECK(healthy.time_to_cross(*healthy.pair) <= 8s);
    healthy.world.cut_everything(10s);
    CHECK(healthy.time_to_cross(*healthy.pair) <= 13s);
  });
}

TEST_CASE("after a login, only the streams at rest wait for the heartbeat to report") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed);
    auto& world = healthy.world;
    world.data_links_get_through = false;
    healthy.pair->client.pause = healthy.pair->target.pause = SIZE_MAX;
    auto& stalled = healthy.add();
    healthy.time_to_cross(stalled);
    stalled.target.reads = false;
    stalled.client.out.append(1'000'000, '\x80');
    healthy.wait(5s);
    // The Status that opens its window again is lost.
    world.reset_every_link();
    world.cut_everything(3s);
    stalled.target.reads = true;
    world.gateway.reported = world.agent.reported = {};
    while (!world.gateway.session.online()) healthy.step();
    const auto got = stalled.target.got.size();
    healthy.wait(900ms);
    CHECK(stalled.target.got.size() > got);
    CHECK(world.gateway.reported == std::set<tunnel::StreamId>{2});
    CHECK(world.agent.reported == std::set<tunnel::StreamId>{2});
    healthy.wait(1s);
    CHECK((world.gateway.reported.contains(1) && world.agent.reported.contains(1)));
  });
}

TEST_CASE("a stream that the agent refuses counts as refused, even with resume off") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed, 0s);
    std::unique_ptr<net::Socket> accepted;
    healthy.world.on_stream = [&](tunnel::StreamId /*stream*/, auto socket) { accepted = std::move(socket); };
    const auto client = healthy.world.gateway.session.open(6443, Encryption::automatic, 0s);
    client->write(small_hello());
    // The agent reads the hello while it dials, and a heartbeat acknowledges that.
    for (std::string buffer(100, '\0'); !accepted || accepted->read(buffer).bytes == 0;) healthy.step();
    healthy.wait(2s);
    accepted.reset();
    if (seed % 2 == 0) healthy.world.agent.session.receive(tunnel::Status{.stream = 2, .generation = 1});
    healthy.wait(1s);
    CHECK(net::connect_state(*client) == net::ConnectState::refused);
  });
}

TEST_CASE("after `resume` without a link, both ends are reset, and not before") {
  HealthyTunnel healthy(1, 20s);
  healthy.world.cut_everything(1h);
  healthy.wait(20s);
  CHECK_FALSE((healthy.pair->client.saw_reset || healthy.pair->target.saw_reset));
  healthy.wait(8s);
  CHECK((healthy.pair->client.saw_reset && healthy.pair->target.saw_reset));
}

TEST_CASE("for a stalled reader, each end keeps no more than its window") {
  HealthyTunnel healthy(1, 60s, {.window = kWindow});
  healthy.make_busy(*healthy.pair);
  healthy.pair->client.out.append(1'000'000, '\x80');
  for (const auto before = healthy.pair->target.got.size(); healthy.pair->target.got.size() == before;) healthy.step();
  healthy.pair->target.pace = SIZE_MAX;
  healthy.wait(2min);
  CHECK(healthy.pair->client.written <= healthy.pair->target.got.size() + kWindow + tunnel::kStartWindow);
  CHECK(healthy.world.gateway.pool.used() <= 3 * kWindow);
  healthy.pair->target.pace = 1;
  healthy.time_to_cross(*healthy.pair);
}

TEST_CASE("a frame that cannot be true resets at most the stream that it names") {
  HealthyTunnel healthy;
  auto& other = healthy.add();
  healthy.time_to_cross(other);
  auto& gateway = healthy.world.gateway;
  gateway.session.receive(tunnel::Status{.stream = 77, .flags = tunnel::Status::reset});
  gateway.session.receive(tunnel::Forget{.stream = 78});
  gateway.session.receive(tunnel::Data{.stream = 79, .bytes = "x"});
  CHECK(gateway.noted("not one of its own") == 3);
  healthy.time_to_cross(*healthy.pair);

  SUBCASE("an acknowledgement") {
    gateway.session.receive(tunnel::Status{.stream = 1, .generation = 1, .sent = 2, .received = 3});
  }
  SUBCASE("an end") {
    gateway.session.receive(tunnel::Status{.stream = 1, .generation = 1, .sent = 1, .flags = tunnel::Status::ended});
  }
  SUBCASE("a generation") {
    gateway.session.receive(tunnel::Status{.stream = 1, .generation = 9, .sent = 2});
  }
  SUBCASE("bytes after a gap") {
    gateway.session.receive(tunnel::Data{.stream = 1, .offset = 3, .bytes = "x"});
  }
  SUBCASE("bytes past the window") {
    const std::string bytes(tunnel::kStartWindow, 'x');
    gateway.session.receive(tunnel::Data{.stream = 1, .offset = 2, .bytes = bytes});
    CHECK(gateway.noted("refused a frame about stream 1") == 0);
    gateway.session.receive(tunnel::Data{.stream = 1, .offset = 2 + bytes.size(), .bytes = "x"});
  }
  SUBCASE("bytes after the end") {
    gateway.session.receive(tunnel::Status{.stream = 1, .generation = 1, .sent = 2, .flags = tunnel::Status::ended});
    gateway.session.receive(tunnel::Data{.stream = 1, .offset = 2, .bytes = "x"});
  }
  healthy.wait(1s);
  CHECK(gateway.noted("refused a frame about stream 1") == 1);
  CHECK((healthy.pair->client.saw_reset && healthy.pair->target.saw_reset));
  healthy.time_to_cross(other);
}

}  // namespace
}  // namespace towline::test
