// The parts of Session and TunnelStream that pass streams from one program to the next in an upgrade. To the peer, an
// upgrade is the loss of every link.
#include "proxy/tunnel/protocol/session.hpp"
#include "proxy/tunnel/protocol/timers.hpp"
#include "proxy/tunnel/protocol/tunnel_socket.hpp"

namespace towline::tunnel {

bool TunnelStream::outlasts_links() const {
  const bool fragile = state_.mine().has(Status::fragile) || state_.theirs().has(Status::fragile);
  return !abort_reason_ && state_.survives_link() && !(fragile && state_.owes_bytes());
}

SavedTunnelStream TunnelStream::save() {
  SavedTunnelStream saved{.open = open_,
                          .mine = state_.mine(),
                          .theirs = state_.theirs(),
                          .replay = replay_.copy(),
                          .replay_written = replay_.cursor() - replay_.begin(),
                          .unread = unread_.copy(),
                          .encryption = encryption_,
                          .writing = writing_,
                          .read_to_end = read_to_end_};
  saved.mine.limit = state_.read_offset() + kStartWindow;  // which is how the format says how much has been read
  if (user_ != nullptr) {
    saved.user = user_->id();
    saved.connect_state = user_->connect_state_;
  }
  return saved;
}

std::unique_ptr<net::Socket> TunnelStream::restore(const SavedTunnelStream& saved, Duration now) {
  const auto& [mine, theirs] = std::tie(saved.mine, saved.theirs);
  state_.restore(mine, theirs, saved.unread.size(), largest_receive_window());
  // Closing drops the unread bytes without counting them as read.
  const bool reads_on = saved.user == 0 || mine.limit - kStartWindow + saved.unread.size() == mine.received;
  if (saved.replay.size() > mine.sent || theirs.received > mine.sent || !reads_on) {
    abort(Error::protocol(), "its offsets were damaged in the upgrade");
    return nullptr;
  }
  encryption_ = saved.encryption;
  read_to_end_ = saved.read_to_end;
  activity_.start_at(now, mine.received + theirs.received);
  if (!replay_.restore(mine.sent - saved.replay.size(), saved.replay, saved.replay_written) ||
      !unread_.append(saved.unread)) {
    abort_for_memory();
    return nullptr;
  }
  update_receive_window();
  writing_ = saved.writing && state_.shared();
  const bool had_link = state_.linked();
  if (had_link && !state_.shared()) {
    state_.record_link_lost(false);
    activity_.record_busy(now);
  }
  if (had_link) lose_link(false);
  wake_later();
  if (saved.user == 0 || abort_reason_) return nullptr;
  auto socket = make_socket();
  user_->connect_state_ = saved.connect_state;
  if (theirs.has(Status::reset)) user_->fail(Error::reset());
  return socket;
}

std::size_t Session::memory_held() const {
  recall_all();
  std::size_t total = 0;
  for (const auto& [id, stream] : streams_) total += stream.memory_held();
  return total;
}

SavedSession Session::save() {
  recall_all();
  SavedSession saved{.terms = terms_, .last_stream = last_stream_, .streams = {}, .flows = datagrams_.save()};
  saved.streams.reserve(streams_.size());
  for (auto& [id, stream] : streams_) {
    if (!stream.abort_reason()) saved.streams.push_back(stream.save());
  }
  return saved;
}

void Session::restore(const SavedSession& saved, net::RestoredSockets& sockets) {
  last_stream_ = saved.last_stream;
  login_due_ = owner_.now() + timers::kLoginAfterUpgrade;
  for (const auto& record : saved.streams) {
    if (!is_valid(record.open.stream) || has_stream(record.open.stream)) continue;
    auto& stream = add_stream(record.open);
    sockets.add(record.user, stream.restore(record, owner_.now()));
    on_restore(stream);
  }
  for (const auto& [open, user] : saved.flows) sockets.add_channel(user, datagrams_.add(open));
}

}  // namespace towline::tunnel
