#include "proxy/target/load_balancer.hpp"

#include <algorithm>

#include "proxy/target/label.hpp"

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
  const auto candidates = plan();
  if (candidates.empty()) return {};
  auto* const target = candidates.front().target;
  if (target->provider().is_tunnel() && !steady) return candidates.front();
  return {.target = target, .destination = target->preferred()};
}

Target* LoadBalancer::find(const std::string& label, std::uint16_t port) const {
  const auto found = std::ranges::find_if(targets_, [&](const Target* each) {
    return each->port() == port && (each->label() == label || Label(each->label()).overlaps(Label(label)));
  });
  return found == targets_.end() ? nullptr : *found;
}

bool LoadBalancer::awaiting_names() const {
  return std::ranges::any_of(
      targets_, [](const Target* t) { return t->provider().destinations().empty() && t->provider().resolving(); });
}

bool LoadBalancer::has_present() const {
  return std::ranges::any_of(targets_, [](const Target* t) { return !t->draining() && !t->provider().absent(); });
}

void LoadBalancer::record_resource_error(Error error) {
  resource_log_.write(log::Level::warning,
                      fmt::format("cannot dial {} for now: {}; raise this process's limits, or lower max_connections",
                                  targets_.front()->label(), error.text()));
}

}  // namespace towline::target
