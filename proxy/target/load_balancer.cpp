#include "proxy/target/load_balancer.hpp"

#include <algorithm>

namespace towline::target {

std::vector<Candidate> Pool::plan() {
  // The turn skips targets that rest, or their successor would get their share too.
  const auto count = targets_.size();
  for (std::size_t skipped = 0; skipped < count && !targets_[next_ % count]->awake(); ++skipped) ++next_;
  const auto first = next_++;

  std::vector<Candidate> awake;
  std::vector<Candidate> resting;
  for (std::size_t i = 0; i < count; ++i) {
    auto& target = *targets_[(first + i) % count];
    for (const auto& candidate : target.candidates(i == 0)) {
      (target.resting(candidate.place) ? resting : awake).push_back(candidate);
    }
  }
  awake.insert(awake.end(), resting.begin(), resting.end());
  return awake;
}

bool Pool::awaiting_names() const {
  return std::ranges::any_of(targets_,
                             [](const Target* t) { return t->source().places().empty() && t->source().looking(); });
}

void Pool::note_starved(io::Error error) {
  starved_log_.write(log::Level::warning,
                     fmt::format("cannot dial {} for now: {}; raise this process's limits, or lower max_connections",
                                 targets_.front()->label(), error.text()));
}

}  // namespace towline::target
