#pragma once

#include <optional>

#include "proxy/base/duration.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// The protocol's state for one end of one stream: what this end has said, what the other has, and what follows from
// the two. It touches no socket, clock or payload.
class StreamState {
 public:
  // What is known of the path, besides this stream.
  struct PathState {
    Duration now{0};
    Duration round_trip{0};
    bool online = false;  // the control link works
  };

  enum class LinkAction : std::uint8_t { fine, waiting, replace_link, abort };

  StreamState(StreamId stream, Duration resume);

  [[nodiscard]] const Status& mine() const { return mine_; }
  [[nodiscard]] const Status& theirs() const { return theirs_; }

  void raise(unsigned flags) { mine_.flags = static_cast<std::uint8_t>(mine_.flags | flags); }
  void record_sent(std::size_t count) { mine_.sent += count; }
  void record_received(std::size_t count) { mine_.received += count; }
  // The copy of what was sent now starts at `offset`.
  void record_copy_from(std::uint64_t offset);
  void record_link(std::uint32_t generation, LinkId link);
  void record_link_lost(bool silently);
  // The path has had trouble, so the link has to prove itself anew.
  void suspect_link() { suspect_ = true; }
  // False if it speaks of an offset that was never sent, and then it changes nothing.
  bool on_status(const Status& status);

  // The Status to send now, if any. `routine` adds the changes that can wait for a heartbeat.
  std::optional<Status> report(bool routine, std::uint64_t acknowledge_every);
  [[nodiscard]] bool is_urgent(std::uint64_t acknowledge_every) const;
  // Earlier reports may have been lost.
  void report_again() { reported_.reset(); }

  // `hungry`: a reader waits. `arrivals` grows whenever the link delivers.
  LinkAction check_progress(const PathState& path, bool read_blocked, std::uint64_t arrivals);

  [[nodiscard]] bool linked() const { return !mine_.has(Status::unlinked); }
  // How much is left to read, once the other end has said where it ends.
  [[nodiscard]] std::optional<std::uint64_t> left_to_read() const;
  [[nodiscard]] std::uint64_t unacknowledged() const { return mine_.sent - theirs_.received; }
  // Whether either end still wants bytes that the other has.
  [[nodiscard]] bool owes_bytes() const;
  // Without resumption, a copy is kept only of a stream's start, in case its spare link was stale.
  [[nodiscard]] bool keeps_copy() const;
  [[nodiscard]] bool past_start() const;
  [[nodiscard]] bool survives_link() const;
  [[nodiscard]] bool finished() const { return mine_.has(Status::closed) && theirs_.has(Status::closed); }

 private:
  [[nodiscard]] bool behind() const { return theirs_.sent > mine_.received && !mine_.has(Status::closed); }
  [[nodiscard]] Duration stall_timeout(Duration round_trip) const;

  Status mine_;
  Status theirs_;
  std::optional<Status> reported_;
  Duration resume_;
  std::optional<Duration> stalled_since_;
  std::optional<Duration> stuck_since_;
  std::uint64_t arrivals_ = 0;
  std::uint8_t failed_links_ = 0;  // in a row
  bool suspect_ = false;
};

}  // namespace towline::tunnel
