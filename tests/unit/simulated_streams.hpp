#pragma once

#include <cstdlib>
#include <map>

#include "proxy/net/remote_connect.hpp"
#include "simulated_tunnel.hpp"

// Clients and targets for a SimulatedTunnel, and the checks on what they have received.
namespace towline::test {

using config::Encryption;
using net::IoResult;

// Stands in for a worker that has a tunnel's socket, and at times gets no core for seconds. Destroying it sends the
// socket back.
class SimulatedStay final : public net::Stay {
 public:
  SimulatedStay(net::Movable& socket, event::Loop& loop) : socket_(socket), loop_(loop) {
    socket_.leave_main_loop(*this);
    socket_.join_worker(loop_);
  }
  SimulatedStay(const SimulatedStay&) = delete;
  SimulatedStay& operator=(const SimulatedStay&) = delete;
  ~SimulatedStay() {
    socket_.leave_worker();
    run(to_main_loop_);
    socket_.rejoin_main_loop(loop_);
  }

  // Returns whether the worker has run.
  bool step(Rng& rng) {
    run(to_main_loop_);
    if (starved_for_ == 0 && rng.one_in(30)) starved_for_ = rng.below(300);
    if (starved_for_ > 0) --starved_for_;
    if (starved_for_ > 0) return false;
    over = over || rng.one_in(50);
    if (over) return true;
    run(to_worker_);
    deferred_.run_all();
    return true;
  }

  void recall() override {
    post_to_worker([this] { end(); });
  }
  void post_to_worker(event::Task task) override { to_worker_.push_back(std::move(task)); }
  void post_to_main_loop(event::Task task) override { to_main_loop_.push_back(std::move(task)); }
  void defer(event::Call& call) override { deferred_.push(call); }
  void end() override { over = true; }

  bool over = false;

 private:
  static void run(std::vector<event::Task>& tasks) {
    for (auto& task : std::exchange(tasks, {})) task();
  }

  net::Movable& socket_;
  event::Loop& loop_;
  std::vector<event::Task> to_worker_;
  std::vector<event::Task> to_main_loop_;
  event::CallQueue deferred_;
  std::size_t starved_for_ = 0;  // in steps
};

// A simulated client or target: writes its bytes, may then close or abort, and reads at its own pace.
struct User {
  void step(Rng& rng) {
    if (stay && !stay->step(rng)) return;
    if (stay && stay->over) stay.reset();
    if (pause > 0) --pause;
    if (!socket || pause > 0 || !rng.one_in(pace)) return;
    if (pauses && rng.one_in(40)) pause = rng.below(1000);
    if (reads) read(rng);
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
      close();
    }
  }

  void close() {
    stay.reset();
    socket.reset();
  }

  void read(Rng& rng) {
    static std::array<char, 40'000> buffer;
    const auto result = socket->read(std::span(buffer).first(1 + rng.below(buffer.size())));
    got.append(buffer.data(), result.bytes);
    saw_end = saw_end || result.status == IoResult::ended;
    saw_reset = result.status == IoResult::failed;
    if (saw_reset) close();
  }

  [[nodiscard]] bool aborts() const { return aborts_before_end || aborts_after_end; }

  std::unique_ptr<net::Socket> socket;
  std::unique_ptr<SimulatedStay> stay;
  std::string out;
  std::string got;
  std::size_t written = 0;
  std::size_t pace = 1;
  std::size_t pause = 0;  // in steps
  bool pauses = false;    // stops for seconds at random bytes, so that its stream turns quiet
  bool reads = true;
  bool polite = false;  // writes nothing until the peer has written or closed
  bool ends_last = false;
  bool aborts_before_end = false;
  bool aborts_after_end = false;
  bool ended = false;
  bool saw_end = false;
  bool saw_reset = false;
};

// If `secret`, the bytes have the high bit set, so a test can spot them on an unencrypted link.
inline std::string random_text(Rng& rng, std::size_t size, bool secret) {
  std::string period(std::min<std::size_t>(size, 10'007), '\0');
  for (auto& byte : period) byte = static_cast<char>(rng.below(128) + (secret ? 128 : 0));
  std::string text;
  while (text.size() < size) text.append(period, rng.below(period.size()), size - text.size());
  return text;
}

inline User make_user(Rng& rng, bool secret) {
  User user;
  user.out = random_text(rng, rng.one_in(5) ? 0 : rng.below(rng.one_in(2) ? 300 : 1'200'000), secret);
  user.pace = 1 + rng.below(rng.one_in(2) ? 4 : 20);
  user.pauses = rng.one_in(2);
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
  Run(std::uint64_t seed, Duration resume_time, const SimulatedTunnel::Options& options)
      : world(seed, options), resume(resume_time) {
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
      for (auto* user : {&pair.client, &pair.target}) {
        if (workers_loop != nullptr && user->socket && !user->stay && user->socket->movable()->can_move()) {
          user->stay = std::make_unique<SimulatedStay>(*user->socket->movable(), *workers_loop);
          ++stays;
        }
        user->step(world.rng);
      }
    }
  }

  // The other end may or may not hear of the upgrade, and of the loss of its control link.
  void upgrade(bool at_gateway) {
    auto& peer = at_gateway ? static_cast<tunnel::Session&>(world.agent.session) : world.gateway.session;
    for (auto& [stream, pair] : pairs) (at_gateway ? pair.client : pair.target).stay.reset();
    upgrade::RestoredSockets sockets;
    at_gateway ? world.gateway.upgrade(sockets) : world.agent.upgrade(sockets);
    for (auto& [stream, pair] : pairs) {
      auto& socket = (at_gateway ? pair.client : pair.target).socket;
      if (socket && sockets.has_had(upgrade::id_of(socket.get()))) socket = sockets.take(upgrade::id_of(socket.get()));
    }
    if (world.rng.one_in(2)) peer.receive(tunnel::Upgrading{});
    if (!world.rng.one_in(10)) peer.disconnect();
    ++upgrades;
  }

  [[nodiscard]] bool over() const {
    return world.gateway.session.streams() + world.agent.session.streams() == 0 &&
           std::ranges::none_of(
               pairs, [](const auto& each) { return each.second.client.socket || each.second.target.socket; });
  }

  void storm(bool with_upgrades = false) {
    world.faulty = true;
    while (pairs.size() < 12 || !over()) {
      REQUIRE(world.now < 1h);
      world.faulty = world.now < 60s;
      if (pairs.size() < 12 && world.gateway.session.online() && world.rng.one_in(50)) open();
      if (with_upgrades && world.faulty && world.rng.one_in(150)) upgrade(world.rng.one_in(2));
      step();
    }
    CHECK(world.gateway.pool.used() + world.agent.pool.used() == 0);
    CHECK(world.gateway.noted("refused a frame") + world.agent.noted("refused a frame") == 0);
  }

  SimulatedTunnel world;
  Duration resume;
  event::Loop* workers_loop = nullptr;  // if set, streams move to a SimulatedStay whenever they can
  std::size_t stays = 0;
  std::size_t upgrades = 0;
  std::map<tunnel::StreamId, Pair> pairs;
};

inline void check_whole_or_reset(const User& writer, const User& reader) {
  REQUIRE(writer.out.starts_with(reader.got));
  if (reader.saw_end) REQUIRE((writer.ended && reader.got.size() == writer.out.size()));
}

// Checks that network faults had no effect on the stream, as expected with enough time and memory to resume.
inline void check_unharmed(const User& writer, const User& reader) {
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
  explicit HealthyTunnel(std::uint64_t seed = 1, Duration resume_time = 60s,
                         const SimulatedTunnel::Options& options = {})
      : Run(seed, resume_time, options) {
    world.run(2s);
    pair = &add();
    time_to_cross(*pair);
  }

  Pair& add() {
    auto& added = pairs[pairs.size() + 1];
    added.client.socket = world.gateway.session.open(6443, Encryption::automatic, resume);
    added.client.ends_last = added.target.ends_last = true;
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

  // Sends from the target until the stream has a link of its own.
  void make_busy(Pair& both) {
    for (const auto before = world.gateway.noted("new link"); world.gateway.noted("new link") == before;) {
      both.target.out += random_text(world.rng, 100'000, true);
      time_to_cross(both);
    }
    time_to_cross(both);
  }

  void wait(Duration time) {
    for (const auto until = world.now + time; world.now < until;) step();
  }

  Pair* pair = nullptr;
};

}  // namespace towline::test
