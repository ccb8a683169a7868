#include <doctest/doctest.h>

#include <deque>
#include <numeric>
#include <string>
#include <thread>

#include "proxy/base/free_list.hpp"
#include "proxy/event/turns.hpp"
#include "tests/unit/sockets.hpp"

namespace towline::event {
namespace {

// Always has more to do, like a bulk stream.
struct Greedy {
  Greedy(Loop& owner, Turns& shared, char letter, std::string& log)
      : loop(owner), turns(shared), name(letter), served(log) {
    loop.call_next_iteration(again);
  }

  void run() {
    if (!turns.has_turn(again)) return;
    turns.spend(1);
    served += name;
    loop.call_next_iteration(again);
  }

  Loop& loop;
  Turns& turns;
  char name;
  std::string& served;
  Call again = Call::to<&Greedy::run>(this);
};

TEST_CASE("turns go round, one in each iteration, and a waiter that is destroyed costs the others no turn") {
  const auto loop = Loop::create().value();
  Turns turns(*loop, 1);
  std::string served;
  std::deque<Greedy> all;
  for (const char letter : {'a', 'b', 'c'}) all.emplace_back(*loop, turns, letter, served);
  const auto iterate = [&](int count) {
    for (int i = 0; i < count; ++i) {
      loop->run_iteration();
      served += '.';
    }
    return std::exchange(served, {});
  };
  CHECK(iterate(6) == "a.b.c.a.b.c.");
  all.pop_front();
  CHECK(iterate(4) == "b.c.b.c.");
  all.pop_front();
  CHECK(iterate(2) == "c.c.");
}

TEST_CASE("the tasks of several workers all reach the loop, each worker's in order") {
  static constexpr std::size_t kEach = 5000;
  const auto loop = Loop::create().value();
  std::array<std::vector<std::size_t>, 3> received;
  std::vector<std::jthread> senders;
  senders.reserve(received.size());
  for (auto& numbers : received) {
    senders.emplace_back([&numbers, mailbox = loop->mailbox()] {
      for (std::size_t i = 0; i < kEach; ++i) mailbox->post([&numbers, i] { numbers.push_back(i); });
    });
  }
  std::vector<std::size_t> expected(kEach);
  std::iota(expected.begin(), expected.end(), 0);  // NOLINT(modernize-use-ranges): g++ 12 lacks that one
  test::run_until(*loop, [&] { return std::ranges::count(received, kEach, &std::vector<std::size_t>::size) == 3; });
  for (const auto& numbers : received) CHECK(numbers == expected);
}

TEST_CASE("a free list that several workers share neither loses an item nor gives one out twice") {
  static constexpr int kRounds = 20'000;
  FreeList<std::unique_ptr<int>, 4> list;
  for (int i = 0; i < 4; ++i) CHECK(list.put(std::make_unique<int>(0)));
  CHECK_FALSE(list.put(std::make_unique<int>(0)));
  const auto count_up = [&] {
    for (int done = 0; done < kRounds;) {
      auto item = list.take();
      if (!item) continue;
      ++*item;
      ++done;
      list.put(std::move(item));
    }
  };
  {
    const std::array<std::jthread, 3> users{std::jthread(count_up), std::jthread(count_up), std::jthread(count_up)};
  }
  int total = 0;
  while (const auto item = list.take()) total += *item;
  CHECK(total == 3 * kRounds);
}

}  // namespace
}  // namespace towline::event
