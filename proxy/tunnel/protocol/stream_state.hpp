#pragma once

#include <optional>

#include "proxy/base/duration.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// The protocol state of one end of one stream: this end's Status, the peer's Status, and what follows from the two. It
// touches no socket, clock or payload.
class StreamState {
 public:
  // The session's time and the state of its control link.
  struct PathState {
    Duration now{0};
    Duration round_trip{0};
    bool online = false;  // the control link works
  };

  enum class LinkAction : std::uint8_t { fine, waiting, replace_link, abort };

  StreamState(StreamId stream, Duration resume);

  [[nodiscard]] const Status& mine() const { return mine_; }
  [[nodiscard]] const Status& theirs() const { return theirs_; }

  void restore(const Status& mine, const Status& theirs);
  void raise(unsigned flags) { mine_.flags = static_cast<std::uint8_t>(mine_.flags | flags); }
  void record_sent(std::size_t count) { mine_.sent += count; }
  void record_received(std::size_t count) { mine_.received += count; }
  // Records that the user has read bytes, which makes room for more in Data frames.
  void record_read(std::size_t count);
  // Records how far lack of memory has shrunk this end's window; zero if it has not.
  void record_window(std::size_t window) { mine_.window = static_cast<std::uint32_t>(window); }
  // Records that the replay buffer now starts at `offset`, and updates Status::fragile to match.
  void record_replay_from(std::uint64_t offset);
  void record_link(std::uint32_t generation, LinkId link);
  void record_link_lost(bool silently);
  // Applies the shorter stall timeout until the data link delivers again. For use after control link trouble.
  void suspect_link() { suspect_ = true; }
  // Merges the peer's Status. Returns false, and changes nothing, if its offsets contradict what is already known.
  bool on_status(const Status& status);

  // The Status to send now, if any. `routine` adds the changes that can wait for a heartbeat.
  std::optional<Status> report(bool routine, std::uint64_t acknowledge_every);
  [[nodiscard]] bool is_urgent(std::uint64_t acknowledge_every) const;
  // Makes the next report() return a Status even if unchanged, since earlier ones may have been lost.
  void report_again() { reported_.reset(); }

  // Checks the timeouts and says what to do about the link. `read_blocked` is true while the stream's user waits for
  // bytes. `arrivals` is a counter that grows whenever the link delivers.
  LinkAction check_progress(const PathState& path, bool read_blocked, std::uint64_t arrivals);

  [[nodiscard]] bool linked() const { return !mine_.has(Status::unlinked); }
  [[nodiscard]] bool shared() const { return linked() && mine_.link == kSharedLink; }
  // Whether either end has sent more than the shared link takes now, as after a busy stream has lost its data link.
  [[nodiscard]] bool exceeds_shared_window() const { return mine_.sent > theirs_.limit || theirs_.sent > mine_.limit; }
  // Whether time changes nothing for the stream as long as the control link works.
  [[nodiscard]] bool settled() const {
    return shared() && reported_ == mine_ && !mine_.has(Status::closed) && !exceeds_shared_window();
  }
  // The offset up to which the user has read.
  [[nodiscard]] std::uint64_t read_offset() const { return mine_.limit - kSharedWindow; }
  // The bytes left to read, or nullopt until the peer has said where its direction ends.
  [[nodiscard]] std::optional<std::uint64_t> left_to_read() const;
  [[nodiscard]] std::uint64_t unacknowledged() const { return mine_.sent - theirs_.received; }
  // Whether either end still wants bytes that the other has.
  [[nodiscard]] bool owes_bytes() const;
  // Whether sent bytes stay in the replay buffer. With resume off, they do only until the stream has a link of its own,
  // since they are sent again when it moves there.
  [[nodiscard]] bool keeps_replay() const;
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
  std::optional<Duration> unread_since_;
  std::uint64_t arrivals_ = 0;
  std::uint8_t failed_links_ = 0;  // consecutive links that timed out without delivering
  bool suspect_ = false;
};

}  // namespace towline::tunnel
