#pragma once

#include <cstdint>

#include "proxy/base/duration.hpp"

namespace towline::tunnel {

// Tells from a stream's traffic whether it is busy enough for a link of its own.
class StreamActivity {
 public:
  // `delivered` counts the stream's bytes in both directions.
  void update(Duration now, Duration round_trip, std::uint64_t delivered);
  // For a stream that has delivered bytes before this object was made.
  void start_at(Duration now, std::uint64_t delivered) {
    counted_since_ = now;
    counted_from_ = delivered;
  }
  // The stream has bytes that wait for their turn on a full shared link.
  void record_waiting() { has_waited_ = true; }
  void record_busy(Duration now);
  void record_own_link(Duration now) { linked_at_ = now; }
  // If own links keep failing early, as behind a firewall that cuts them, this makes the stream wait ever longer.
  void record_own_link_lost(Duration now);

  [[nodiscard]] bool busy(Duration now) const { return now < busy_until_ && now >= paused_until_; }
  [[nodiscard]] bool link_pays(Duration now) const { return busy(now) && now >= link_pays_at_; }

 private:
  std::uint64_t counted_from_ = 0;
  Duration counted_since_{0};
  Duration busy_until_{0};
  Duration link_pays_at_{0};
  Duration linked_at_{0};
  Duration paused_until_{0};
  std::uint8_t early_losses_ = 0;
  bool has_waited_ = false;  // since `counted_since_`
};

}  // namespace towline::tunnel
