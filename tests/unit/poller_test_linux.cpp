#include <deque>
#include <string>

#include "proxy/event/poller.hpp"
#include "proxy/net/fast_path.hpp"
#include "tests/unit/sockets.hpp"

using namespace towline;

namespace {

// A connection that always has more data to move, like a bulk stream.
struct BulkSender final : net::SocketCallbacks {
  BulkSender(event::Loop& loop, char letter, std::string& log) : connection(loop), name(letter), served(log) {}

  void on_ready() override {
    if (!connection.accepted->fast_path()->claim_bulk_turn()) return;
    CHECK(connection.dialled->fast_path()->claim_bulk_turn());  // both directions share the claim
    served += name;
    connection.accepted->yield();
  }

  test::Connection connection;
  char name;
  std::string& served;
};

}  // namespace

TEST_CASE("one stream to a turn moves bulk, in rotation, and one that closes costs the others no turn") {
  const auto loop = event::Loop::create().value();
  std::string served;
  std::deque<BulkSender> senders;
  for (const char letter : {'a', 'b', 'c'}) senders.emplace_back(*loop, letter, served);
  senders.front().connection.dialled->yield();
  loop->poller().run_iteration();  // consume the events left over from connecting
  for (auto& each : senders) {
    each.connection.accepted->set_callbacks(each);
    each.connection.accepted->yield();
  }
  const auto turns = [&](int count) {
    for (int i = 0; i < count; ++i) {
      loop->poller().run_iteration();
      served += '.';
    }
    return std::exchange(served, {});
  };
  CHECK(turns(6) == "a.b.c.a.b.c.");
  senders.pop_front();
  CHECK(turns(4) == "b.c.b.c.");
  senders.pop_front();
  CHECK(turns(2) == "c.c.");
}
