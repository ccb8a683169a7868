#include "proxy/target/load_balancer.hpp"

#include <algorithm>

namespace towline::target {

std::vector<Candidate> LoadBalancer::plan() {
  // The rotation skips ejected targets. Otherwise the target after one would get its share too.
  const auto count = targets_.size();
  for (std::size_t skipped = 0; skipped < count && !targets_[next_ % count]->has_available(); ++skipped) ++next_;
  const auto first = next_++;

  std::vector<Candidate> available;
  std::vector<Candidate> ejected;
  for (std::size_t i = 0; i < count; ++i) {
    auto& target = *targets_[(first + i) % count];
    for (const auto& candidate : target.candidates(i == 0)) {
      (target.ejected(candidate.destination) ? ejected : available).push_back(candidate);
    }
  }
  available.insert(available.end(), ejected.begin(), ejected.end());
  return available;
}

Candidate LoadBalancer::choose_for_flow(bool steady) {
  auto candidates = plan();
  if (candidates.empty()) return {};
  auto* const target = candidates.front().target;
  if (target->provider().is_tunnel() && !steady) return candidates.front();
  // A datagram to the wrong address is lost, so a name's addresses do not take turns. IPv4 goes first, since many UDP
  // servers, and the kernel's VXLAN, listen on nothing else.
  std::erase_if(candidates, [&](const Candidate& each) { return each.target != target; });
  return std::ranges::min(candidates, {}, [&](const Candidate& each) {
    const auto* address = std::get_if<IpAddress>(&each.destination);
    return std::tuple(target->ejected(each.destination), target->has_failed(each.destination),
                      address != nullptr && !address->is_v4(), each.destination);
  });
}

Candidate LoadBalancer::find(const SavedCandidate& saved) const {
  const auto found = std::ranges::find(targets_, saved.label, &Target::label);
  return {.target = found == targets_.end() ? nullptr : *found, .destination = saved.destination()};
}

bool LoadBalancer::awaiting_names() const {
  return std::ranges::any_of(
      targets_, [](const Target* t) { return t->provider().destinations().empty() && t->provider().resolving(); });
}

void LoadBalancer::record_resource_error(Error error) {
  resource_log_.write(log::Level::warning,
                      fmt::format("cannot dial {} for now: {}; raise this process's limits, or lower max_connections",
                                  targets_.front()->label(), error.text()));
}

}  // namespace towline::target
