#include "proxy/relay/descriptor_budget.hpp"

#include <algorithm>

#include "proxy/os/scheduling.hpp"
#include "proxy/workers/pool.hpp"

namespace towline::relay {
namespace {

// At 1 MiB each, these pipes take half of an unprivileged user's quota, which the user's other programs share.
constexpr std::size_t kMaxPipes = 32;
constexpr std::size_t kMaxLingering = 128;
constexpr std::size_t kMaxProbes = 32;
// Each flow also takes one of the system's ephemeral ports, of which Windows has 16,384 and Linux 28,232.
constexpr std::size_t kMaxFlows = 8192;
constexpr std::size_t kForLookUps = 8;
constexpr std::size_t kMaxAutomaticWorkers = 8;

std::size_t workers_wanted(const config::Tuning& tuning) {
  if (!net::Movable::available()) return 0;
  return tuning.threads ? *tuning.threads - 1 : std::min(os::usable_cores(), kMaxAutomaticWorkers);
}

}  // namespace

DescriptorBudget DescriptorBudget::of(std::size_t descriptors, const config::Config& config) {
  std::size_t listeners = 0;
  for (const auto& route : config.routes) listeners += route.port_count() * route.binds.size();
  const auto spare = descriptors - std::min(descriptors, listeners + kForLookUps);
  DescriptorBudget budget{.pipes = std::min(spare / 32, kMaxPipes),
                          .lingering = std::clamp<std::size_t>(spare / 16, 1, kMaxLingering),
                          .probes = std::clamp<std::size_t>(spare / 32, 1, kMaxProbes),
                          .workers = std::min(spare / 256, workers_wanted(config.tuning))};
  if (std::ranges::any_of(config.routes, &config::RouteConfig::has_udp))
    budget.flows = std::clamp<std::size_t>(spare / 4, 1, kMaxFlows);
  const auto reserved = budget.flows + (2 * budget.pipes) + budget.lingering + budget.probes +
                        (workers::Pool::kDescriptorsEach * budget.workers);
  budget.streams = std::max<std::size_t>((spare - std::min(spare, reserved)) / 2, 1);
  return budget;
}

}  // namespace towline::relay
