#include <deque>
#include <string>

#include "proxy/event/poller.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

namespace {

// Always has more to move, as a bulk stream does.
struct Claimant final : io::Observer {
  Claimant(io::Loop& loop, char letter, std::string& log) : connection(loop), name(letter), served(log) {}

  void on_ready() override {
    if (!connection.accepted->claim_bulk_turn()) return;
    CHECK(connection.dialled->claim_bulk_turn());  // the other direction shares the turn
    served += name;
    connection.accepted->yield();
  }

  test::Connection connection;
  char name;
  std::string& served;
};

}  // namespace

TEST_CASE("one stream to a turn moves bulk, in rotation, and one that closes costs the others no turn") {
  const auto loop = io::Loop::create().value();
  std::string served;
  std::deque<Claimant> claimants;
  for (const char letter : {'a', 'b', 'c'}) claimants.emplace_back(*loop, letter, served);
  claimants.front().connection.dialled->yield();
  loop->poller().turn();  // for what is left of the handshakes' events
  for (auto& each : claimants) {
    each.connection.accepted->observe(each);
    each.connection.accepted->yield();
  }
  const auto turns = [&](int count) {
    for (int i = 0; i < count; ++i) {
      loop->poller().turn();
      served += '.';
    }
    return std::exchange(served, {});
  };
  CHECK(turns(6) == "a.b.c.a.b.c.");
  claimants.pop_front();
  CHECK(turns(4) == "b.c.b.c.");
  claimants.pop_front();
  CHECK(turns(2) == "c.c.");
}
