#include "proxy/tunnel/protocol/stream_activity.hpp"

#include <algorithm>
#include <utility>

#include "proxy/tunnel/protocol/timers.hpp"
#include "proxy/tunnel/protocol/window.hpp"

namespace towline::tunnel {

// A stream is busy when it moves half of its first window within a heartbeat and two round trips, so that a long path
// does not hide it.
void StreamActivity::update(Duration now, Duration round_trip, std::uint64_t delivered) {
  const auto period = timers::kHeartbeat + (2 * round_trip);
  // Time spent waiting does not count. Otherwise hundreds of downloads would keep each other on the shared link.
  if (now - counted_since_ > period && std::exchange(has_waited_, false)) counted_since_ = now;
  const bool in_time = now - counted_since_ <= period;
  if (in_time && delivered - counted_from_ < kStartWindow / 2) return;
  if (in_time && now >= busy_until_) {
    // A new link costs about ten round trips of slow start, so on a long path a short transfer is better off without.
    const auto distance = std::max(round_trip - timers::kSchedulingDelay, Duration{0});
    link_pays_at_ = now + std::min(20 * distance, timers::kMaxBulkOnSharedLink);
  }
  if (in_time) record_busy(now + (2 * round_trip));
  has_waited_ = false;
  counted_from_ = delivered;
  counted_since_ = now;
}

void StreamActivity::record_busy(Duration now) {
  busy_until_ = now + timers::kQuiet;
}

void StreamActivity::record_own_link_lost(Duration now) {
  static constexpr int kMaxCounted = 8;
  const bool early = now - linked_at_ < timers::kShortLivedLink;
  early_losses_ = static_cast<std::uint8_t>(early ? std::min(early_losses_ + 1, kMaxCounted) : 0);
  if (early_losses_ > 1)
    paused_until_ = now + std::min(timers::kAfterFailedLink * (1U << early_losses_), timers::kMaxPauseForOwnLink);
}

}  // namespace towline::tunnel
