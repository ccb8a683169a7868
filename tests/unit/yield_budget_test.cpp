#include "proxy/workers/yield_budget.hpp"

#include <doctest/doctest.h>

namespace {

// Of a thousand steps, after how many the thread yields, if it then waits this long for its core.
int yields_when_each_takes(std::chrono::microseconds waited) {
  towline::workers::YieldBudget budget;
  int yields = 0;
  for (int step = 0; step < 1000; ++step) {
    if (!budget.record_step()) continue;
    budget.record_yield(waited);
    ++yields;
  }
  return yields;
}

}  // namespace

TEST_CASE("bulk always gives way to programs that answer, and seldom to those that compute") {
  CHECK(yields_when_each_takes(std::chrono::microseconds(100)) == 1000);
  const int beside_computing = yields_when_each_takes(std::chrono::milliseconds(10));
  CHECK(beside_computing > 10);
  CHECK(beside_computing < 20);
}
