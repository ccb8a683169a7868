#include "proxy/tunnel/protocol/window.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

void Window::record_taken(const Time& time, std::uint64_t count) {
  static constexpr Duration::rep kMaxHalvings = 32;
  const auto round_trip = time.round_trip + timers::kSchedulingDelay;
  // The peak fades slowly, so that the pause after a lost packet does not shrink the window.
  if (const auto halvings = (time.now - faded_at_) / (timers::kHeartbeat + (2 * round_trip)); halvings > 0) {
    peak_ >>= static_cast<unsigned>(std::min(halvings, kMaxHalvings));
    faded_at_ = time.now;
  }
  if (count == 0) return;
  // An acknowledgement may cover many round trips, and then only its share counts.
  if (const auto gap = time.now - std::exchange(taken_at_, time.now); gap > round_trip)
    count = count / static_cast<std::uint64_t>(gap.count()) * static_cast<std::uint64_t>(round_trip.count());
  if (time.now - counted_since_ >= round_trip) {
    counted_since_ = time.now;
    taken_ = 0;
  }
  taken_ += count;
  peak_ = std::max(peak_, taken_);
}

std::size_t Window::size(std::size_t allowance) const {
  const auto wanted = std::bit_ceil(std::max<std::uint64_t>(3 * peak_, kStartWindow));
  return std::max(std::min<std::size_t>(wanted, std::bit_floor(allowance)), kMinWindow);
}

}  // namespace towline::tunnel
