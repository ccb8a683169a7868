#include "proxy/tunnel/protocol/replay_buffer.hpp"

#include "tests/unit/simulated_tunnel.hpp"
#include "tests/unit/sockets.hpp"

namespace towline::tunnel {
namespace {

// Plays the lane: it sends a stream of noise, partly through pipes, and keeps what its link has taken.
class Sender {
 public:
  explicit Sender(std::uint64_t seed) : dice_(seed) {}

  void step() {
    if (source_->size() == 0) refill();
    const auto most = 1 + dice_.below(source_->size());
    const auto teed = dice_.one_in(5) ? 0 : retention.tee(*source_, most);
    if (teed > 0) {
      const auto taken = dice_.one_in(2) ? teed : dice_.below(teed);
      source_->discard(taken);
      retention.keep_teed(taken);
      spliced += taken;
    } else {
      retention.append(*source_, most);
      CHECK(sent_from(retention.cursor()));
    }
    if (dice_.one_in(8)) retention.trim(somewhere());
    if (!dice_.one_in(30)) return;
    retention.leave_pipes();
    CHECK(pipes.lent() == 0);
    retention.rewind(somewhere());
    CHECK(sent_from(retention.cursor()));
  }

  std::unique_ptr<io::Loop> loop = io::Loop::create().value();
  pump::PipePool pipes{*loop, 2};
  RetentionPool pool{std::size_t{64} << 20U, &pipes};
  Retention retention{pool};
  std::size_t spliced = 0;

 private:
  std::uint64_t somewhere() { return retention.begin() + dice_.below(retention.end() - retention.begin() + 1); }

  void refill() {
    std::string piece(1 + dice_.below(dice_.one_in(4) ? 60'000 : 500), '\0');
    std::ranges::generate(piece, [&] { return static_cast<char>(dice_.below(256)); });
    stream_.append(piece, 0, connection_.dialled->write(piece).bytes);
    test::run_until(*loop, [&] { return source_->fill(*connection_.accepted); });
  }

  bool sent_from(std::uint64_t offset) {
    std::string written;
    for (auto bytes = retention.unwritten(); !bytes.empty(); bytes = retention.unwritten()) {
      written.append(bytes.begin(), bytes.end());
      retention.advance(bytes.size());
    }
    return written == stream_.substr(offset, retention.end() - offset);
  }

  test::Dice dice_;
  test::Connection connection_{*loop};
  std::unique_ptr<io::Pipe> source_ = io::Pipe::open();
  std::string stream_;
};

TEST_CASE("a copy in any mix of pipes and blocks gives the same bytes again" * doctest::skip(!io::Pipe::available())) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Sender sender(seed);
    for (int step = 0; step < 500; ++step) sender.step();
    CHECK(sender.spliced > 0);
    sender.retention.trim(sender.retention.end());
    CHECK(sender.pool.used() == 0);
  }
}

TEST_CASE("when the pool is full, the stream that has stalled longest loses its copy, and nothing unwritten") {
  RetentionPool pool(3 * Retention::kBlockSize);
  Retention stalled(pool);
  Retention busy(pool);
  const std::string block(Retention::kBlockSize, 'x');
  stalled.advance(stalled.append(block));
  stalled.append(std::string_view("unwritten"));
  busy.advance(busy.append(block));
  CHECK(stalled.begin() == 0);
  busy.advance(busy.append(block));
  CHECK(pool.used() <= 4 * Retention::kBlockSize);
  CHECK(stalled.begin() == block.size());
  CHECK(std::string(stalled.unwritten().begin(), stalled.unwritten().end()) == "unwritten");
  CHECK(busy.begin() == 0);
}

}  // namespace
}  // namespace towline::tunnel
