#include "proxy/tunnel/protocol/session.hpp"

#include <algorithm>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

Session::Session(Callbacks& owner, ReplayPool& pool, const Windows& windows, TunnelStream::Options stream_options)
    : owner_(owner), pool_(pool), stream_options_(stream_options), ticked_at_(owner.now()) {
  static constexpr std::size_t kAcknowledgementsPerWindow = 8;
  stream_options_.window = windows.ours;
  stream_options_.acknowledge_every = std::max<std::size_t>(windows.theirs / kAcknowledgementsPerWindow, 1);
}

void Session::connect() {
  close_idle_links();
  connected_ = true;
  silent_ = false;
  heard_at_ = next_beat_ = owner_.now();
  round_trip_ = Duration{0};
  on_connect();
  for (auto& [id, stream] : streams_) {
    stream.state().report_again();
    stream.state().suspect_link();
    mark_pending(stream);
  }
  schedule_pending();
}

void Session::disconnect() {
  connected_ = false;
  close_idle_links();
  on_offline();
}

void Session::end(const std::string& reason) {
  connected_ = false;
  close_idle_links();
  on_end(reason);
  for (auto& [id, stream] : streams_) stream.abort(Error::aborted(), "");
  run_pending();
}

void Session::receive(const Frame& frame) {
  record_heard();
  dispatch(frame);
}

void Session::record_heard() {
  if (silence() > timers::kControlStall) {
    for (auto& [id, stream] : streams_) stream.state().suspect_link();
  }
  heard_at_ = owner_.now();
  if (std::exchange(silent_, false)) schedule_pending();
}

void Session::on_frame(const Ping& ping) {
  send(Pong{.stamp = ping.stamp});
}

void Session::on_frame(const Pong& pong) {
  const auto elapsed = static_cast<std::uint64_t>(owner_.now().count()) - pong.stamp;
  // A Pong that was delayed by an outage says nothing about the path's round trip.
  if (elapsed < static_cast<std::uint64_t>(timers::kMaxRoundTrip.count())) round_trip_ = Duration(elapsed);
}

void Session::on_frame(const Forget& forget) {
  if (auto* stream = find(forget.stream)) stream->abort(Error::aborted(), "");
}

TunnelStream& Session::add_stream(const Open& open) {
  TunnelStream::Callbacks& self = *this;
  return streams_.try_emplace(open.stream, self, pool_, stream_options_, open).first->second;
}

// Streams are numbered within a session, so one agent has no way to name another's.
TunnelStream* Session::find(StreamId id) {
  if (!is_valid(id))
    owner_.write_log(log::Level::warning,
                     fmt::format("refused a frame about stream {}, which is not one of its own", id));
  const auto found = streams_.find(id);
  return found == streams_.end() || found->second.abort_reason() ? nullptr : &found->second;
}

bool Session::apply(TunnelStream& stream, const Status& status) {
  if (status.sent > stream.state().mine().received) request_fast_tick();
  if (stream.on_status(status)) return true;
  owner_.write_log(
      log::Level::warning,
      fmt::format("refused a frame about stream {}, and reset that stream: it names an offset that was never sent",
                  status.stream));
  return false;
}

void Session::forget_unknown(StreamId id) {
  // A stream that has just been aborted sends its own Forget, which must come after its Refuse.
  if (!has_stream(id)) send(Forget{.stream = id});
}

void Session::send(const Frame& frame) {
  if (!connected_) return;
  owner_.send(frame);
  schedule_pending();
}

Duration Session::tick() {
  const auto now = owner_.now();
  // A long gap means that this process was suspended. The peer's frames may be unread, so the gap is not silence.
  if (const auto gap = now - std::exchange(ticked_at_, now); gap > 2 * timers::kHeartbeat) {
    asleep_ += gap;
    heard_at_ = std::min(heard_at_ + gap, now);
  }
  if (connected_ && silence() > timers::kSilence + (2 * round_trip_) && !std::exchange(silent_, true)) on_offline();
  const bool beat = now >= next_beat_;
  if (beat) {
    next_beat_ = now + timers::kHeartbeat;
    if (online()) send(Ping{.stamp = static_cast<std::uint64_t>(now.count())});
  }
  // Tick faster near the silence limit, so that a dead link is noticed without waiting for the next heartbeat.
  fast_tick_ = online() && silence() > timers::kControlStall;
  on_tick(now, beat);
  for (auto& [id, stream] : streams_) {
    const bool was_linked = stream.state().linked();
    if (stream.tick({.now = now - asleep_, .round_trip = round_trip_, .online = online()})) request_fast_tick();
    if (was_linked && !stream.state().linked()) on_link_timeout(now);
    if (!stream.state().linked()) mark_pending(stream);
    if (const auto status = beat && online() ? stream.report(true) : std::nullopt) send(*status);
  }
  schedule_pending();
  return needs_fast_tick() ? std::min(timers::kFastTick, next_beat_ - now) : next_beat_ - now;
}

void Session::mark_pending(TunnelStream& stream) {
  if (!std::exchange(stream.pending, true)) pending_.push_back(stream.open().stream);
  schedule_pending();
}

void Session::schedule_pending() {
  if (!std::exchange(run_scheduled_, true)) owner_.defer_run_pending();
}

void Session::run_pending() {
  run_scheduled_ = true;
  do {
    for (; !pending_.empty(); pending_.pop_front()) {
      if (const auto found = streams_.find(pending_.front()); found != streams_.end()) run_pending(found->second);
    }
    on_streams_handled();
  } while (!pending_.empty());
  run_scheduled_ = false;
  // Flush frames before closing the links of removed streams. Otherwise the peer would see a link close before it
  // learns why, and would replace the link.
  owner_.flush();
  removed_.clear();
}

void Session::run_pending(TunnelStream& stream) {
  stream.pending = false;
  if (const auto status = stream.abort_reason() ? std::nullopt : stream.report(false)) send(*status);
  const bool over = stream.abort_reason() || stream.state().finished();
  stream.wake_user();
  if (over) {
    remove(stream);
  } else if (const auto encrypted = stream.wanted_link()) {
    on_needs_link(stream, *encrypted);
  }
}

void Session::remove(TunnelStream& stream) {
  const auto id = stream.open().stream;
  on_remove(stream);
  if (const auto& aborted = stream.abort_reason()) {
    send(Forget{.stream = id});
    if (!aborted->reason.empty() && !aborted->refused)
      owner_.write_log(log::Level::warning, "reset a stream: " + aborted->reason);
  }
  removed_.push_back(streams_.extract(id));
}

}  // namespace towline::tunnel
