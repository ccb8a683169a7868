// To the peer, an upgrade is the loss of every link.
#include "proxy/tunnel/protocol/timers.hpp"
#include "proxy/tunnel/protocol/tunnel_socket.hpp"
#include "proxy/upgrade/conversions.hpp"

namespace towline::upgrade {

using tunnel::Status;

template <>
struct Conversion<tls::HelloInspector> {
  static saved::Hello save(const tls::HelloInspector& hello) {
    const auto& [state, header_seen, record_left, message_seen, body_size] = hello;
    return {std::to_underlying(state), header_seen, record_left, message_seen, body_size};
  }

  static tls::HelloInspector restore(const saved::Hello& record) {
    tls::HelloInspector hello;
    hello.state_ = static_cast<tls::HelloInspector::State>(record.state);
    hello.header_seen_ = record.header_seen;
    hello.record_left_ = record.record_left;
    hello.message_seen_ = record.message_seen;
    hello.body_size_ = record.body_size;
    return hello;
  }
};

saved::Hello save_hello(const tls::HelloInspector& hello) {
  return Conversion<tls::HelloInspector>::save(hello);
}

tls::HelloInspector restore_hello(const saved::Hello& record) {
  return Conversion<tls::HelloInspector>::restore(record);
}

template <>
struct Conversion<tunnel::StreamBuffer> {
  static codec::Payload save(tunnel::StreamBuffer& buffer) {
    buffer.leave_pipes();
    const auto& [pool, chunks, current, begin, cursor, end] = buffer;
    codec::Payload payload;
    for (const auto& chunk : chunks) {
      const auto trimmed = begin - std::min(begin, chunk.start);
      payload.parts.emplace_back(std::span(chunk.block.get(), chunk.size).subspan(trimmed));
    }
    return payload;
  }

  // Fills an empty buffer with bytes that start at `offset`. Returns false when out of memory.
  static bool restore(tunnel::StreamBuffer& buffer, std::uint64_t offset, std::span<const char> bytes) {
    buffer.skip(offset);
    if (bytes.empty()) return true;
    auto block = memory::keep(bytes);
    if (!block) return false;
    buffer.pool_.recount(0, bytes.size());
    buffer.chunks_.push_back(
        {.block = std::move(block), .pipe = {}, .start = offset, .size = bytes.size(), .capacity = bytes.size()});
    buffer.current_ = buffer.chunks_.begin();
    buffer.end_ += bytes.size();
    return true;
  }
};

template <>
struct Conversion<tunnel::TunnelStream> {
  using Buffer = Conversion<tunnel::StreamBuffer>;

  static bool outlasts_links(const net::Socket& socket) {
    const auto* user = dynamic_cast<const tunnel::TunnelSocket*>(&socket);
    if (user == nullptr || user->stream_ == nullptr) return false;
    const auto& state = user->stream_->state_;
    const bool fragile = state.mine().has(Status::fragile) || state.theirs().has(Status::fragile);
    return !user->stream_->abort_reason_ && state.survives_link() && !(fragile && state.owes_bytes());
  }

  static saved::TunnelStream save(tunnel::TunnelStream& stream) {
    // Not carried: the windows and the activity, which are measured anew; and all about links, ticks and queues.
    auto& [queued, owner, options, open, state, replay, unread, send_window, receive_window, activity, encryption, link,
           loan, user, permit, abort_reason, arrivals, kept_from, read_blocked, read_to_end, wake] = stream;
    const auto& [mine, theirs, reported, resume, stalled_since, stuck_since, read, granted, state_window,
                 state_arrivals, failed_links, suspect] = state;
    const auto& [encrypted, hello, start, started_at] = encryption;
    auto& [pool, unread_bytes, last_read] = unread;
    saved::TunnelStream record{.open = open,
                               .mine = mine,
                               .theirs = theirs,
                               .replay = Buffer::save(replay),
                               .replay_written = replay.cursor() - replay.begin(),
                               .unread = Buffer::save(unread_bytes),
                               .encryption = {.encrypted = encrypted, .hello = save_hello(hello), .start = start},
                               .user = id_of(static_cast<net::Socket*>(user)),
                               .connect_state = user != nullptr ? user->connect_state_ : net::ConnectState::connected,
                               .writing = stream.writing(),
                               .read_to_end = read_to_end};
    record.mine.limit = read + tunnel::kStartWindow;
    return record;
  }

  // Instead of make_socket(). Returns null if the stream has no user, or cannot go on.
  static std::unique_ptr<net::Socket> restore(tunnel::TunnelStream& stream, const saved::TunnelStream& record,
                                              Duration now) {
    if (!restore_bytes(stream, record)) return nullptr;
    stream.encryption_.encrypted_ = record.encryption.encrypted;
    stream.encryption_.inspector_ = restore_hello(record.encryption.hello);
    stream.encryption_.start_ = record.encryption.start;
    stream.read_to_end_ = record.read_to_end;
    stream.activity_.start_at(now, record.mine.received + record.theirs.received);
    stream.update_receive_window();
    if (stream.state_.shared()) {
      stream.link_.emplace<tunnel::TunnelStream::Shared>().writing = record.writing;
      stream.lose_link(false);
    } else if (stream.state_.linked()) {
      stream.state_.record_link_lost(false);
      stream.activity_.record_busy(now);
      stream.lose_link(false);
    }
    if (!stream.state_.at_rest()) stream.wake_later();
    if (record.user == 0 || stream.abort_reason_) return nullptr;
    auto socket = std::make_unique<tunnel::TunnelSocket>(stream);
    stream.user_ = socket.get();
    stream.user_->connect_state_ = record.connect_state;
    if (record.theirs.has(Status::reset)) stream.user_->fail(Error::reset());
    return socket;
  }

  // Aborts the stream, and returns false, if that fails.
  static bool restore_bytes(tunnel::TunnelStream& stream, const saved::TunnelStream& record) {
    const auto& [mine, theirs] = std::tie(record.mine, record.theirs);
    const auto [replay, unread] = std::pair(record.replay.decoded(), record.unread.decoded());
    // Closing drops the unread bytes without counting them as read.
    const bool reads_on = record.user == 0 || mine.limit - tunnel::kStartWindow + unread.size() == mine.received;
    auto& state = stream.state_;
    state.mine_ = mine;
    state.mine_.stream = record.open.stream;
    state.theirs_ = theirs;
    state.read_ = mine.received - unread.size();
    state.granted_ = state.read_ + stream.largest_receive_window();  // the most that the peer can have been granted
    state.reported_ = state.mine_;  // nothing can be sent before the login, which reports anew
    if (replay.size() > mine.sent || theirs.received > mine.sent || !reads_on) {
      stream.abort(Error::protocol(), "its offsets were damaged in the upgrade");
    } else if (Buffer::restore(stream.replay_, mine.sent - replay.size(), replay) &&
               Buffer::restore(stream.unread_.unread_, 0, unread)) {
      stream.replay_.advance(std::min<std::size_t>(record.replay_written, replay.size()));
    } else {
      stream.abort_for_memory();
    }
    return !stream.abort_reason_;
  }
};

template <>
struct Conversion<tunnel::Session> {
  using Stream = Conversion<tunnel::TunnelStream>;

  static saved::Session save(tunnel::Session& session) {
    assert(session.absent_.empty());
    saved::Session record{.terms = session.terms_, .last_stream = session.last_stream_, .streams = {}, .flows = {}};
    record.streams.reserve(session.streams_.size());
    for (auto& [id, stream] : session.streams_) {
      if (!stream.abort_reason()) record.streams.push_back(Stream::save(stream));
    }
    for (const auto& [open, user] : session.datagrams_.flows()) record.flows.push_back({open, id_of(user)});
    return record;
  }

  static void restore(tunnel::Session& session, const saved::Session& record, RestoredSockets& sockets) {
    const auto now = session.owner_.now();
    session.last_stream_ = record.last_stream;
    session.login_due_ = now + tunnel::timers::kLoginAfterUpgrade;
    for (const auto& each : record.streams) {
      if (!session.is_valid(each.open.stream) || session.has_stream(each.open.stream)) continue;
      auto& stream = session.add_stream(each.open);
      sockets.add(each.user, Stream::restore(stream, each, now));
      session.watch(stream);
      session.on_restore(stream);
    }
    for (const auto& [open, user] : record.flows) sockets.add_channel(user, session.add_flow(open));
  }
};

bool outlasts_links(const net::Socket& socket) {
  return Conversion<tunnel::TunnelStream>::outlasts_links(socket);
}

saved::Session save_session(tunnel::Session& session) {
  return Conversion<tunnel::Session>::save(session);
}

void restore_session(tunnel::Session& session, const saved::Session& record, RestoredSockets& sockets) {
  Conversion<tunnel::Session>::restore(session, record, sockets);
}

}  // namespace towline::upgrade
