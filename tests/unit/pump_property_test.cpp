// Two scripted peers talk through a pump over real sockets. TOWLINE_SEED sets the first seed.
#include <algorithm>
#include <cstdlib>
#include <list>
#include <random>

#include "proxy/base/text.hpp"
#include "proxy/stream/relaying.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

namespace {

using Random = std::mt19937_64;

// A random size, spread evenly over the orders of magnitude below 2^bits.
std::size_t any_size(Random& random, unsigned bits) {
  const auto bound = std::uint64_t{1} << (random() % (bits + 1));
  return random() % bound;
}

std::size_t hash(std::string_view bytes) {
  return std::hash<std::string_view>{}(bytes);
}

enum class Ending : std::uint8_t { fin, fin_after_reply, reset_at_once, reset_when_acknowledged };

class Peer final : net::SocketCallbacks {
 public:
  Peer(event::Loop& loop, std::unique_ptr<net::Socket> socket, std::uint64_t seed, Ending how)
      : ending(how), random_(seed), socket_(std::move(socket)), pause_(loop, [this] { on_ready(); }) {
    payload.resize(any_size(random_, 24));
    std::ranges::generate(
        payload, [state = seed | 1U]() mutable { return static_cast<char>((state *= 0x2545F4914F6CDD1D) >> 56U); });
    socket_->set_callbacks(*this);
    socket_->yield();
  }

  [[nodiscard]] bool closed() const { return socket_ == nullptr; }

  Ending ending;
  std::string payload;
  std::string received;
  bool saw_end = false;
  bool saw_reset = false;

 private:
  void on_ready() override {
    if (closed() || pause_.running()) return;
    if (random_() % 16 == 0) {
      pause_.start(Duration(random_() % 8));
      return;
    }
    const bool wrote = write_some();
    if (read_some() || wrote) socket_->yield();
    if (saw_reset || (saw_end && socket_->error())) {
      close(true);
    } else if (sent_ == payload.size()) {
      end();
    }
  }

  void end() {
    if (ending == Ending::reset_when_acknowledged && socket_->unsent() > 0) {
      pause_.start(Duration{1});
    } else if (ending == Ending::reset_when_acknowledged || ending == Ending::reset_at_once) {
      close(true);
    } else {
      if (ending == Ending::fin || saw_end) socket_->shutdown_write();
      if (saw_end) close(false);
    }
  }

  bool write_some() {
    const auto chunk = std::string_view(payload).substr(sent_, 1 + any_size(random_, 21));
    const auto count = chunk.empty() ? 0 : socket_->write(chunk).bytes;
    sent_ += count;
    return count > 0;
  }

  bool read_some() {
    static std::vector<char> buffer(std::size_t{1} << 20U);
    if (saw_end) return false;
    const auto result = socket_->read(std::span(buffer).first(1 + any_size(random_, 20)));
    received.append(buffer.data(), result.bytes);
    saw_end = result.status == net::IoResult::ended;
    saw_reset = result.status == net::IoResult::failed;
    return result.bytes > 0;
  }

  void close(bool reset) {
    socket_->reset_on_close(reset);
    socket_.reset();
  }

  Random random_;
  std::unique_ptr<net::Socket> socket_;
  event::Timer pause_;
  std::size_t sent_ = 0;
};

struct Trial final : stream::Relaying::Callbacks {
  Trial(workers::Pool& workers, std::uint64_t number) : seed(number) {
    const auto& resources = workers.main();
    test::Connection near(resources.loop);
    test::Connection far(resources.loop);
    Random random(seed);
    // One peer ends in a random way; the other always sends a FIN, so that neither waits forever.
    std::array endings{static_cast<Ending>(random() % 4), Ending::fin};
    if (random() % 2 == 0) std::swap(endings[0], endings[1]);
    client.emplace(resources.loop, std::move(near.dialled), random(), endings[0]);
    server.emplace(resources.loop, std::move(far.accepted), random(), endings[1]);
    relaying.emplace(workers, pump::Transfer::Sockets{std::move(near.accepted), std::move(far.dialled)}, Duration{0},
                     *this);
    relaying->start({}, {});
  }

  void on_relayed(pump::Transfer::Sockets sockets, std::string_view how, bool clean) override {
    outcome = how;
    sockets.client->reset_on_close(!clean);
    sockets.target->reset_on_close(!clean);
  }

  [[nodiscard]] bool over() const { return !outcome.empty() && client->closed() && server->closed(); }

  std::uint64_t seed;
  std::optional<Peer> client;
  std::optional<Peer> server;
  std::optional<stream::Relaying> relaying;
  std::string outcome;
};

bool aborts(const Peer& peer) {
  return peer.ending == Ending::reset_at_once || peer.ending == Ending::reset_when_acknowledged;
}

void check_direction(const Peer& from, const Peer& to) {
  CHECK(hash(to.received) == hash(std::string_view(from.payload).substr(0, to.received.size())));
  if (to.saw_end) CHECK(to.received.size() == from.payload.size());
  if (aborts(to)) return;
  CHECK(to.saw_end == !aborts(from));
  CHECK(to.saw_reset == aborts(from));
  const bool saved = from.ending == Ending::reset_when_acknowledged && net::Socket::knows_unsent();
  if (saved) CHECK(to.received.size() == from.payload.size());
}

// Returns how many bytes were spliced.
std::uint64_t run_trials(std::size_t max_pipes, std::size_t max_threads = 0) {
  const char* chosen = std::getenv("TOWLINE_SEED");
  auto seed = parse_number(chosen == nullptr ? "1" : chosen).value();
  const auto loop = event::Loop::create().value();
  pump::PipePool pipes(*loop, max_pipes);
  pump::Resources resources(*loop, pipes);
  workers::Pool workers(resources, max_threads);
  std::uint64_t spliced = 0;
  for (int batch = 0; batch < 20; ++batch) {
    // Run the trials concurrently, to expose a pipe or a buffer that leaks data between streams.
    std::list<Trial> trials;
    for (int i = 0; i < 10; ++i) trials.emplace_back(workers, seed++);
    test::run_until(*loop, [&] { return std::ranges::all_of(trials, &Trial::over); });
    for (const auto& trial : trials) {
      CAPTURE(trial.seed);
      check_direction(*trial.client, *trial.server);
      check_direction(*trial.server, *trial.client);
      if (!aborts(*trial.client) && !aborts(*trial.server)) CHECK(trial.outcome == "clean");
      spliced += trial.relaying->progress().spliced;
    }
    CHECK(pipes.lent() == 0);  // although the closed streams still exist
  }
  return spliced;
}

}  // namespace

TEST_CASE("every stream ends whole or reset: copy pump") {
  CHECK(run_trials(0) == 0);
}

TEST_CASE("every stream ends whole or reset: splice pump" * doctest::skip(!net::Pipe::available())) {
  CHECK(run_trials(32) > 0);
}

TEST_CASE("every stream ends whole or reset: one pipe for all" * doctest::skip(!net::Pipe::available())) {
  CHECK(run_trials(1) > 0);
}

TEST_CASE("every stream ends whole or reset: workers" * doctest::skip(!net::Movable::available())) {
  CHECK(run_trials(32, 2) > 0);
}
