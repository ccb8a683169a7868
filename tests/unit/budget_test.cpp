#include "proxy/route/descriptor_budget.hpp"

#include <doctest/doctest.h>

using towline::route::DescriptorBudget;

TEST_CASE("the budget never promises more descriptors than there are") {
  for (std::size_t free = 20; free < 70'000; free += 1 + (free / 50)) {
    const auto budget = DescriptorBudget::of(free, 6);
    const auto promised = 6 + (2 * budget.streams) + (2 * budget.pipes) + budget.lingering + budget.probes;
    REQUIRE(promised <= free);
    REQUIRE(free - promised < 10);
  }
}

TEST_CASE("with next to no descriptors, one stream is still tried") {
  CHECK(DescriptorBudget::of(0, 6).streams == 1);
  CHECK(DescriptorBudget::of(0, 6).pipes == 0);
}
