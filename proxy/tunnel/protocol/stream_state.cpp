#include "proxy/tunnel/protocol/stream_state.hpp"

#include <algorithm>
#include <utility>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::uint64_t kStart = std::uint64_t{64} * 1024;
constexpr std::uint8_t kMaxDoublings = 4;

std::uint8_t with(unsigned flags, unsigned flag, bool on) {
  return static_cast<std::uint8_t>(on ? flags | flag : flags & ~flag);
}

// How long `holds` has been true without a break.
Duration lasted(std::optional<Duration>& since, bool holds, Duration now) {
  since = holds ? std::optional(since.value_or(now)) : std::nullopt;
  return now - since.value_or(now);
}

}  // namespace

StreamState::StreamState(StreamId stream, Duration resume)
    : mine_{.stream = stream, .flags = Status::unlinked}, theirs_(mine_), reported_(mine_), resume_(resume) {}

void StreamState::set_receive_window(std::size_t window) {
  receive_window_ = window;
  mine_.limit = read_ + window;
  granted_ = std::max(granted_, mine_.limit);
}

void StreamState::record_replay_from(std::uint64_t offset) {
  mine_.flags = with(mine_.flags, Status::fragile, offset > theirs_.received || !survives_link());
}

void StreamState::record_link(std::uint32_t generation, LinkId link) {
  mine_.generation = generation;
  mine_.link = link;
  mine_.flags = with(mine_.flags, Status::unlinked | Status::silent, false);
  stalled_since_.reset();
  suspect_ = true;
}

void StreamState::record_link_lost(bool silently) {
  mine_.flags = with(mine_.flags | Status::unlinked, Status::silent, silently);
  if (silently && failed_links_ < kMaxDoublings) ++failed_links_;
}

bool StreamState::on_status(const Status& status) {
  const bool final = status.has(Status::ended | Status::reset);
  if (status.received > mine_.sent || (final && status.sent < std::max(mine_.received, theirs_.sent)) ||
      (left_to_read() && status.sent > theirs_.sent)) {
    return false;
  }
  const auto lasting = static_cast<unsigned>(theirs_.flags | status.flags) & Status::kLasting;
  const auto sent = std::max(theirs_.sent, status.sent);
  const auto received = std::max(theirs_.received, status.received);
  if (status.generation >= theirs_.generation) theirs_ = status;
  theirs_.flags = with(theirs_.flags, lasting, true);
  theirs_.sent = sent;
  theirs_.received = received;
  return true;
}

bool StreamState::is_urgent(std::uint64_t acknowledge_every) const {
  if (!reported_) return true;
  // The gateway writes to a new stream's shared link without an answer, so the agent first speaks when it has news.
  const bool has_news = mine_.has(Status::reached | Status::ended | Status::reset | Status::closed);
  if (shared() && mine_.generation == 1 && theirs_.generation == 1 && reported_->generation == 0 && !has_news)
    return false;
  // Report new bytes at once while there is no link: only the gateway assigns links, and it must know that bytes wait.
  const bool needs_link = !linked() && mine_.sent > reported_->sent;
  const bool changed =
      with(mine_.flags ^ reported_->flags, Status::fragile, false) != 0 || mine_.generation != reported_->generation;
  if (theirs_.window != 0) acknowledge_every = std::min<std::uint64_t>(acknowledge_every, (theirs_.window / 4) + 1);
  return needs_link || changed || windows_have_changed(*reported_) ||
         mine_.received - reported_->received >= acknowledge_every;
}

bool StreamState::windows_have_changed(const Status& reported) const {
  // The peer must acknowledge a smaller window more often, and saves work on a much larger one.
  if (mine_.window < reported.window || mine_.window / 4 >= reported.window) return true;
  return shared() &&
         (mine_.limit >= reported.limit + (receive_window_ / 4) || mine_.limit + receive_window_ <= reported.limit);
}

std::optional<Status> StreamState::report(bool routine, std::uint64_t acknowledge_every) {
  if (routine ? reported_ == mine_ : !is_urgent(acknowledge_every)) return std::nullopt;
  return reported_ = mine_;
}

StreamState::LinkAction StreamState::check_progress(const Window::Time& path, bool online, bool read_blocked,
                                                    std::uint64_t arrivals) {
  if (std::exchange(arrivals_, arrivals) != arrivals) {
    stalled_since_.reset();
    stuck_since_.reset();
    failed_links_ = 0;
    suspect_ = false;
  }
  const bool stalled = linked() && !shared() && read_blocked && behind();
  // Replacing the link would end a fragile stream, although the link may only be slow.
  const bool fragile = mine_.has(Status::fragile) || theirs_.has(Status::fragile);
  const auto stalled_for = lasted(stalled_since_, stalled && (online || !fragile), path.now);
  const bool stuck = !online || (!linked() && owes_bytes()) || (stalled && (fragile || failed_links_ > 0));
  const auto timeout =
      resume_ == Duration{0} || (fragile && linked()) ? std::max(resume_, timers::kMinWaitWithoutResume) : resume_;
  if (lasted(stuck_since_, stuck, path.now) >= timeout) return LinkAction::abort;
  if (!stalled || !online) return LinkAction::fine;
  if (fragile) {
    // Its link counts as gone only if it stays silent after the control link is back from trouble.
    const bool gone = suspect_ && resume_ > Duration{0} && stalled_for >= timers::kSilence + (4 * path.round_trip);
    return gone ? LinkAction::replace_link : LinkAction::fine;
  }
  return stalled_for >= stall_timeout(path.round_trip) ? LinkAction::replace_link : LinkAction::waiting;
}

// How long a stalled link is kept before it is replaced. For a suspect link this doubles with each link that delivered
// nothing, so that a slow path eventually gets enough time.
Duration StreamState::stall_timeout(Duration round_trip) const {
  return (suspect_ ? std::min(timers::kSuspectLinkSilence * (1U << failed_links_), timers::kSilence)
                   : timers::kSilence) +
         (4 * round_trip);
}

std::optional<std::uint64_t> StreamState::left_to_read() const {
  if (!theirs_.has(Status::ended | Status::reset)) return std::nullopt;
  return theirs_.sent - read_offset();
}

bool StreamState::owes_bytes() const {
  return behind() || (unacknowledged() > 0 && !theirs_.has(Status::closed));
}

bool StreamState::at_rest() const {
  const auto flags = static_cast<unsigned>(mine_.flags | theirs_.flags);
  return shared() && theirs_.generation == mine_.generation && !owes_bytes() && mine_.sent < theirs_.limit &&
         (flags & (Status::reached | Status::ended | Status::reset | Status::closed)) == Status::reached;
}

bool StreamState::keeps_replay() const {
  return resume_ > Duration{0} || !linked() || shared();
}

bool StreamState::past_start() const {
  return mine_.sent > kStart;
}

bool StreamState::survives_link() const {
  // With resume off, a stream still outlives the shared link until it has started, so that its client can be held.
  const bool may_be_refused = !mine_.has(Status::reached) && !theirs_.has(Status::reached);
  const bool unused = mine_.received == 0 && theirs_.received == 0;
  return resume_ > Duration{0} || ((may_be_refused || unused) && (mine_.generation == 0 || mine_.link == kSharedLink));
}

}  // namespace towline::tunnel
