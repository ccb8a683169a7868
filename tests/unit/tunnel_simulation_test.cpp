#include <cstdlib>
#include <map>

#include "proxy/net/remote_connect.hpp"
#include "simulated_tunnel.hpp"

namespace towline::test {
namespace {

using config::Encryption;
using net::IoResult;

constexpr std::size_t kWindow = 65536;
constexpr std::size_t kAmple = 1U << 26U;

// A simulated client or target: writes its bytes, may then close or abort, and reads at its own pace.
struct User {
  void step(Rng& rng) {
    if (!socket || !rng.one_in(pace)) return;
    read(rng);
    if (!socket) return;
    socket->remote_connect()->report_connected();
    if (written < out.size() && (!polite || !got.empty() || saw_end)) {
      written += socket
                     ->write(std::span(out).subspan(written,
                                                    1 + rng.below(std::min<std::size_t>(out.size() - written, 30'000))))
                     .bytes;
    }
    if (written == out.size() && !aborts_before_end && !socket->error() && (!ends_last || saw_end) &&
        !std::exchange(ended, true))
      socket->shutdown_write();
    const bool aborting = written == out.size() && (aborts_before_end || aborts_after_end) && rng.one_in(5);
    if (aborting || (ended && saw_end) || (saw_end && socket->error())) {
      socket->reset_on_close(aborting || !ended || static_cast<bool>(socket->error()));
      socket.reset();
    }
  }

  void read(Rng& rng) {
    std::string buffer(1 + rng.below(40'000), '\0');
    const auto result = socket->read(buffer);
    got.append(buffer, 0, result.bytes);
    saw_end = saw_end || result.status == IoResult::ended;
    saw_reset = result.status == IoResult::failed;
    if (saw_reset) socket.reset();
  }

  [[nodiscard]] bool aborts() const { return aborts_before_end || aborts_after_end; }

  std::unique_ptr<net::Socket> socket;
  std::string out;
  std::string got;
  std::size_t written = 0;
  std::size_t pace = 1;
  bool polite = false;  // writes nothing until the peer has written or closed
  bool ends_last = false;
  bool aborts_before_end = false;
  bool aborts_after_end = false;
  bool ended = false;
  bool saw_end = false;
  bool saw_reset = false;
};

// Makes a random User. If `secret`, its bytes have the high bit set, so a test can spot them on an unencrypted link.
User make_user(Rng& rng, bool secret) {
  User user;
  user.out.resize(rng.one_in(5) ? 0 : rng.below(rng.one_in(2) ? 300 : 300'000));
  for (auto& byte : user.out) byte = static_cast<char>(rng.below(128) + (secret ? 128 : 0));
  user.pace = 1 + rng.below(20);
  user.aborts_before_end = rng.one_in(8);
  user.aborts_after_end = rng.one_in(8);
  return user;
}

struct Pair {
  User client;
  User target;
  bool refused = false;
};

struct Run {
  Run(std::uint64_t seed, Duration resume_time, std::size_t memory)
      : world(seed, kWindow, memory), resume(resume_time) {
    world.on_stream = [this](tunnel::StreamId stream, auto socket) {
      pairs.at(stream).target.socket = std::move(socket);
    };
    world.on_unencrypted_bytes = [](std::string_view bytes) {
      REQUIRE(std::ranges::none_of(bytes, [](char c) { return (c & 0x80) != 0; }));
    };
  }

  Pair& open() {
    auto& rng = world.rng;
    const bool tls = rng.one_in(2);
    auto& pair = pairs[pairs.size() + 1];
    pair.client = make_user(rng, !tls);
    pair.target = make_user(rng, !tls);
    if (tls) pair.client.out.insert(0, small_hello());
    pair.target.polite = tls && !rng.one_in(4);
    pair.target.ends_last = rng.one_in(2);
    pair.client.socket = world.gateway.session.open(6443, Encryption::automatic, resume);
    return pair;
  }

  void step() {
    world.step();
    for (auto& [stream, pair] : pairs) {
      if (pair.client.socket && net::connect_state(*pair.client.socket) == net::ConnectState::refused)
        pair.refused = true;
      pair.client.step(world.rng);
      pair.target.step(world.rng);
    }
  }

  [[nodiscard]] bool over() const {
    return world.gateway.session.streams() + world.agent.session.streams() == 0 &&
           std::ranges::none_of(
               pairs, [](const auto& each) { return each.second.client.socket || each.second.target.socket; });
  }

  void storm() {
    world.faulty = true;
    while (pairs.size() < 12 || !over()) {
      REQUIRE(world.now < 1h);
      world.faulty = world.now < 60s;
      if (pairs.size() < 12 && world.gateway.session.online() && world.rng.one_in(50)) open();
      step();
    }
    CHECK(world.gateway.pool.used() + world.agent.pool.used() == 0);
    CHECK(world.gateway.noted("never sent") + world.agent.noted("never sent") == 0);
  }

  SimulatedTunnel world;
  Duration resume;
  std::map<tunnel::StreamId, Pair> pairs;
};

void check_whole_or_reset(const User& writer, const User& reader) {
  REQUIRE(writer.out.starts_with(reader.got));
  if (reader.saw_end) REQUIRE((writer.ended && reader.got.size() == writer.out.size()));
}

// Checks that network faults had no effect on the stream, as expected with enough time and memory to resume.
void check_unharmed(const User& writer, const User& reader) {
  if (reader.aborts()) return;
  REQUIRE(reader.got.size() == writer.written);
  REQUIRE(reader.saw_end == writer.ended);
  if (!writer.aborts()) REQUIRE(reader.saw_end);
}

template <class Check>
void for_seeds(Check check) {
  const char* given = std::getenv("TOWLINE_SEED");
  const std::uint64_t first = given == nullptr ? 1 : std::strtoull(given, nullptr, 10);
  for (auto seed = first; seed < first + 40; ++seed) {
    CAPTURE(seed);
    check(seed);
  }
}

// A tunnel with no network faults, and one stream that has carried a byte each way.
struct HealthyTunnel : Run {
  explicit HealthyTunnel(std::uint64_t seed = 1, Duration resume_time = 60s) : Run(seed, resume_time, kAmple) {
    world.run(2s);
    pair = &add();
    time_to_cross(*pair);
  }

  Pair& add() {
    auto& added = open();
    for (auto* user : {&added.client, &added.target}) {
      *user = User{.socket = std::move(user->socket)};
      user->ends_last = true;
    }
    return added;
  }

  Duration time_to_cross(Pair& both) {
    const auto start = world.now;
    both.client.out += '\x80';
    both.target.out += '\x81';
    while (both.target.got != both.client.out || both.client.got != both.target.out) {
      REQUIRE(world.now < start + 5min);
      step();
    }
    return world.now - start;
  }

  void wait(Duration time) {
    for (const auto until = world.now + time; world.now < until;) step();
  }

  Pair* pair = nullptr;
};

TEST_CASE("in a storm, every stream ends as it would have in calm") {
  std::size_t resumed = 0;
  for_seeds([&](std::uint64_t seed) {
    Run run(seed, 1h, kAmple);
    run.storm();
    resumed += run.world.gateway.noted("new link");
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
  });
  CHECK(resumed > 200);
}

TEST_CASE("in a storm with too little time or memory to resume, every stream ends whole or reset") {
  for (const auto& [resume, memory, cause] :
       {std::tuple{Duration{0}, kAmple, "resume is off"}, {2s, kAmple, "too long"}, {1h, kWindow, "lack of memory"}}) {
    std::size_t lost = 0;
    for_seeds([&, time = resume, limit = memory, why = cause](std::uint64_t seed) {
      Run run(seed, time, limit);
      run.storm();
      lost += run.world.gateway.noted(why);
      for (const auto& [stream, pair] : run.pairs) {
        check_whole_or_reset(pair.client, pair.target);
        check_whole_or_reset(pair.target, pair.client);
      }
    });
    CHECK(lost > 0);
  }
}

TEST_CASE("by the simulated clock, a silent failure is mended within 8 s, and an outage within 3 s of its end") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed);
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

TEST_CASE("stale spare links cost a new stream a moment, even with resume off") {
  for_seeds([](std::uint64_t seed) {
    HealthyTunnel healthy(seed, seed % 2 == 0 ? 60s : 0s);
    healthy.wait(2s);
    healthy.world.cut_data_links();
    CHECK(healthy.time_to_cross(healthy.add()) <= 2500ms);
  });
}

TEST_CASE("a stream that the agent refuses counts as refused, whichever of its frames and its link's close is first") {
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

TEST_CASE("a stalled reader keeps its link, and the writer keeps no more than the window") {
  HealthyTunnel healthy;
  healthy.pair->client.out.append(1'000'000, '\x80');
  while (healthy.pair->target.got.size() == 1) healthy.step();
  healthy.pair->target.pace = SIZE_MAX;
  healthy.wait(2min);
  CHECK(healthy.pair->client.written == healthy.pair->target.got.size() + kWindow);
  healthy.pair->target.pace = 1;
  healthy.time_to_cross(*healthy.pair);
  CHECK(healthy.world.gateway.noted("new link") == 0);
}

TEST_CASE("a frame that cannot be true resets at most the stream that it names") {
  HealthyTunnel healthy;
  auto& other = healthy.add();
  healthy.time_to_cross(other);
  auto& gateway = healthy.world.gateway;
  gateway.session.receive(tunnel::Status{.stream = 77, .flags = tunnel::Status::reset});
  gateway.session.receive(tunnel::Forget{.stream = 78});
  CHECK(gateway.noted("not one of its own") == 2);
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
  healthy.wait(1s);
  CHECK(gateway.noted("refused a frame about stream 1") == 1);
  CHECK((healthy.pair->client.saw_reset && healthy.pair->target.saw_reset));
  healthy.time_to_cross(other);
}

}  // namespace
}  // namespace towline::test
