#include <doctest/doctest.h>

#include "proxy/relay/descriptor_budget.hpp"
#include "proxy/workers/pool.hpp"

using towline::config::Protocol;
using towline::relay::DescriptorBudget;

namespace {

towline::config::Config six_listeners(Protocol protocol) {
  towline::config::Config config;
  auto& route = config.routes.emplace_back();
  route.ports = {{.listen = 1, .target = std::nullopt, .count = 3, .protocol = protocol}};
  route.binds.resize(2);
  return config;
}

}  // namespace

TEST_CASE("the budget never promises more descriptors than there are") {
  for (const auto protocol : {Protocol::tcp, Protocol::udp}) {
    for (std::size_t free = 20; free < 70'000; free += 1 + (free / 50)) {
      const auto budget = DescriptorBudget::of(free, six_listeners(protocol));
      const auto promised = 6 + (2 * budget.streams) + budget.flows + (2 * budget.pipes) + budget.lingering +
                            budget.probes + (towline::workers::Pool::kDescriptorsEach * budget.workers);
      REQUIRE(promised <= free);
      REQUIRE(free - promised < 10);
      REQUIRE((budget.flows > 0) == (protocol == Protocol::udp));
    }
  }
}

TEST_CASE("with next to no descriptors, one stream is still tried") {
  CHECK(DescriptorBudget::of(0, six_listeners(Protocol::tcp)).streams == 1);
  CHECK(DescriptorBudget::of(0, six_listeners(Protocol::tcp)).pipes == 0);
}
