#include "proxy/route/descriptor_budget.hpp"

#include <algorithm>

namespace towline::route {
namespace {

// At 1 MiB each, half of an unprivileged user's quota, which the user's other programs share.
constexpr std::size_t kMostPipes = 32;
constexpr std::size_t kMostFarewells = 128;
constexpr std::size_t kMostProbes = 32;
constexpr std::size_t kForLookUps = 8;

}  // namespace

Budget Budget::of(std::size_t descriptors, std::size_t listeners) {
  const auto spare = descriptors - std::min(descriptors, listeners + kForLookUps);
  Budget budget{.pipes = std::min(spare / 32, kMostPipes),
                .farewells = std::clamp<std::size_t>(spare / 16, 1, kMostFarewells),
                .probes = std::clamp<std::size_t>(spare / 32, 1, kMostProbes)};
  const auto reserved = (2 * budget.pipes) + budget.farewells + budget.probes;
  budget.streams = std::max<std::size_t>((spare - std::min(spare, reserved)) / 2, 1);
  return budget;
}

}  // namespace towline::route
