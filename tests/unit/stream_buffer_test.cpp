#include "proxy/tunnel/protocol/stream_buffer.hpp"

#include "tests/unit/simulated_tunnel.hpp"
#include "tests/unit/sockets.hpp"

namespace towline::tunnel {
namespace {

// Stands in for a tunnel stream: sends random bytes, partly through pipes, and puts those that its link accepted in the
// replay buffer.
class Sender {
 public:
  explicit Sender(std::uint64_t seed) : rng_(seed) {}

  void step() {
    if (source_->size() == 0) refill();
    const auto limit = 1 + rng_.below(source_->size());
    const auto teed = rng_.one_in(5) ? 0 : replay.tee(*source_, limit);
    if (teed > 0) {
      const auto taken = rng_.one_in(2) ? teed : rng_.below(teed);
      source_->discard(taken);
      replay.keep_teed(taken);
      spliced += taken;
    } else {
      replay.append(*source_, limit);
      CHECK(sent_from(replay.cursor()));
    }
    if (rng_.one_in(8)) replay.trim(somewhere());
    if (!rng_.one_in(30)) return;
    replay.leave_pipes();
    CHECK(pipes.lent() == 0);
    replay.rewind(somewhere());
    CHECK(sent_from(replay.cursor()));
  }

  std::unique_ptr<event::Loop> loop = event::Loop::create().value();
  pump::PipePool pipes{*loop, 2};
  PayloadPool pool{std::size_t{64} << 20U, &pipes};
  StreamBuffer replay{pool};
  std::size_t spliced = 0;

 private:
  std::uint64_t somewhere() { return replay.begin() + rng_.below(replay.end() - replay.begin() + 1); }

  void refill() {
    std::string piece(1 + rng_.below(rng_.one_in(4) ? 60'000 : 500), '\0');
    std::ranges::generate(piece, [&] { return static_cast<char>(rng_.below(256)); });
    stream_.append(piece, 0, connection_.dialled->write(piece).bytes);
    test::run_until(*loop, [&] { return source_->fill(*connection_.accepted->fast_path(), net::Pipe::kCapacity); });
  }

  bool sent_from(std::uint64_t offset) {
    std::string written;
    for (auto bytes = replay.unwritten(); !bytes.empty(); bytes = replay.unwritten()) {
      written.append(bytes.begin(), bytes.end());
      replay.advance(bytes.size());
    }
    return written == stream_.substr(offset, replay.end() - offset);
  }

  test::Rng rng_;
  test::Connection connection_{*loop};
  std::unique_ptr<net::Pipe> source_ = net::Pipe::open();
  std::string stream_;
};

TEST_CASE("a copy in any mix of pipes and blocks gives the same bytes again" * doctest::skip(!net::Pipe::available())) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Sender sender(seed);
    for (int step = 0; step < 500; ++step) sender.step();
    CHECK(sender.spliced > 0);
    sender.replay.trim(sender.replay.end());
    CHECK(sender.pool.used() == 0);
  }
}

}  // namespace
}  // namespace towline::tunnel
