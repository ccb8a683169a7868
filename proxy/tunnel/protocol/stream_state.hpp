#pragma once

#include <optional>

#include "proxy/base/conversion.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// The protocol state of one end of one stream: this end's Status, the peer's Status, and what follows from the two. It
// touches no socket, clock or payload.
class StreamState {
 public:
  enum class LinkAction : std::uint8_t { fine, waiting, replace_link, abort };

  StreamState(StreamId stream, Duration resume);

  [[nodiscard]] const Status& mine() const { return mine_; }
  [[nodiscard]] const Status& theirs() const { return theirs_; }

  void raise(unsigned flags) { mine_.flags = static_cast<std::uint8_t>(mine_.flags | flags); }
  void record_sent(std::size_t count) { mine_.sent += count; }
  void record_received(std::size_t count) { mine_.received += count; }
  void record_read(std::size_t count) { read_ += count; }
  // Lets Data frames run this far ahead of the user's reads. It may take back room that was given before.
  void set_receive_window(std::size_t window);
  void set_send_window(std::size_t window) { mine_.window = static_cast<std::uint32_t>(window); }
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

  // Checks the timeouts and says what to do about the link. `online` says that the control link works, and
  // `read_blocked` that the stream's user waits for bytes. `arrivals` is a counter that grows whenever the link
  // delivers.
  LinkAction check_progress(const Window::Time& path, bool online, bool read_blocked, std::uint64_t arrivals);

  [[nodiscard]] bool linked() const { return !mine_.has(Status::unlinked); }
  [[nodiscard]] bool shared() const { return linked() && mine_.link == kSharedLink; }
  // Whether either end has sent more than the shared link would take now.
  [[nodiscard]] bool exceeds_limit() const { return mine_.sent > theirs_.limit || theirs_.sent > mine_.limit; }
  // Whether time changes nothing for the stream as long as the control link works.
  [[nodiscard]] bool settled() const { return shared() && reported_ == mine_ && !mine_.has(Status::closed); }
  // Whether the stream is open on the shared link, and waits for nothing from the peer as far as this end knows.
  [[nodiscard]] bool at_rest() const;
  // The offset up to which the user has read.
  [[nodiscard]] std::uint64_t read_offset() const { return read_; }
  [[nodiscard]] std::size_t receive_window() const { return receive_window_; }
  // The highest limit so far. Data up to it may have been on its way when the limit was lowered.
  [[nodiscard]] std::uint64_t granted() const { return granted_; }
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
  template <class>
  friend struct upgrade::Conversion;

  [[nodiscard]] bool behind() const { return theirs_.sent > mine_.received && !mine_.has(Status::closed); }
  [[nodiscard]] bool windows_have_changed(const Status& reported) const;
  [[nodiscard]] Duration stall_timeout(Duration round_trip) const;

  Status mine_;
  Status theirs_;
  std::optional<Status> reported_;
  Duration resume_;
  std::optional<Duration> stalled_since_;
  std::optional<Duration> stuck_since_;
  std::uint64_t read_ = 0;
  std::uint64_t granted_ = kStartWindow;
  std::size_t receive_window_ = kMinWindow;
  std::uint64_t arrivals_ = 0;
  std::uint8_t failed_links_ = 0;  // consecutive links that timed out without delivering
  bool suspect_ = false;
};

}  // namespace towline::tunnel
