#include "proxy/pump/pipe_pool.hpp"

#include "tests/unit/sockets.hpp"

using namespace towline;

TEST_SUITE("pipe pool" * doctest::skip(!net::Pipe::available())) {
  TEST_CASE("it lends up to its cap, and keeps at most 16 idle") {
    const auto loop = event::Loop::create().value();
    pump::PipePool pool(*loop, 20);
    std::vector<pump::PipePool::Lease> leases;
    while (auto lease = pool.borrow()) leases.push_back(std::move(lease));
    CHECK(leases.size() == 20);
    CHECK(pool.shortages() == 1);
    leases.clear();
    CHECK(pool.lent() == 0);
    CHECK(pool.idle() == 16);
  }

  TEST_CASE("a pipe with bytes in it is never lent again") {
    const auto loop = event::Loop::create().value();
    pump::PipePool pool(*loop, 1);
    const test::Connection connection(*loop);
    connection.dialled->write(std::string_view("private"));
    auto lease = pool.borrow();
    test::run_until(*loop, [&] { return lease->fill(*connection.accepted->fast_path(), net::Pipe::kCapacity); });
    lease.reset();
    CHECK(pool.idle() == 0);
    CHECK(pool.borrow()->size() == 0);
  }
}
