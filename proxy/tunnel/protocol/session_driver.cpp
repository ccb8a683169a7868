#include "proxy/tunnel/protocol/session_driver.hpp"

#include "proxy/base/text.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr int kFramesPerTurn = 512;
constexpr unsigned kPeerLogBurst = 8;

}  // namespace

Peer::Peer(io::Loop& loop, RetentionPool& pool, std::string label)
    : loop_(loop),
      pool_(pool),
      label_(std::move(label)),
      link_log_(loop, kPeerLogBurst),
      stream_log_(loop, kPeerLogBurst),
      timer_(loop, [this] { tick(); }) {}

void Peer::begin_session(const Session::Terms& terms) {
  if (streams() > 0)
    note(log::Level::warning, fmt::format("it has restarted, so its {} old streams are reset", streams()));
  end_session("it has restarted");
  Session::Owner& self = *this;
  session_ = std::make_unique<Session>(self, pool_, terms);
}

void Peer::end_session(const std::string& reason) {
  wire_.hang_up();
  timer_.stop();
  was_online_ = false;
  // Moved first, so that a client that is told finds this peer offline.
  if (const auto ended = std::move(session_)) ended->end(reason);
}

void Peer::say_goodbye(const Goodbye& goodbye) {
  send(goodbye);
  end_session(goodbye.reason);
}

void Peer::adopt(Wire wire) {
  wire_ = std::move(wire);
  wire_.socket()->observe(*this);
  wire_.socket()->yield();  // frames may have come with the login
  session_->connect();
  was_online_ = true;
  timer_.start(Duration{0});
}

void Peer::on_ready() {
  for (int count = 0; count < kFramesPerTurn; ++count) {
    const auto received = wire_.read_frame();
    if (!received) {
      lose_link(received.error());
      return;
    }
    const auto& frame = *received;
    if (!frame) break;
    if (const auto* goodbye = std::get_if<Goodbye>(&*frame)) {
      link_log_.write(goodbye->cause == Goodbye::stopping ? log::Level::info : log::Level::error,
                      fmt::format("{}: disconnected: {}", label_, goodbye->reason));
      end_session("it has disconnected");
      on_goodbye(*goodbye);
      return;
    }
    session_->receive(*frame);
    if (count + 1 == kFramesPerTurn) wire_.socket()->yield();
  }
  note_change("");
  session_->stir();  // which also flushes, should the link have been full
  if (session_->wants_watching()) timer_.start(std::min(timer_.left(), timers::kCloseWatch));
}

void Peer::tick() {
  timer_.start(session_->tick());
  if (wire_ && session_->silence() > timers::kGiveUpOnControl) lose_link("silence");
  note_change("it has gone silent");
  if (pool_.used() == 0) pool_.shrink();
}

void Peer::lose_link(const std::string& reason) {
  wire_ = Wire();
  session_->disconnect();
  note_change(reason);
}

void Peer::note_change(std::string_view reason) {
  if (std::exchange(was_online_, online()) == online()) return;
  if (online()) {
    link_log_.write(log::Level::info, label_ + ": the control link is back");
  } else {
    link_log_.write(log::Level::warning,
                    fmt::format("{}: lost the control link: {}; {} streams wait for it", label_, reason, streams()));
  }
  on_change();
}

void Peer::send(const Frame& frame) {
  if (wire_) wire_.send(frame);
}

void Peer::flush() {
  if (wire_ && !wire_.flush()) lose_link("it does not read");
}

void Peer::settle_soon() {
  loop_.defer([alive = std::weak_ptr(alive_)] {
    if (const auto self = alive.lock(); self && (*self)->session_) (*self)->session_->settle();
  });
}

void Peer::note(log::Level level, std::string what) {
  if (level == log::Level::debug) {
    log::debug("{}: {}", label_, what);
  } else {
    stream_log_.write(level, fmt::format("{}: {}", label_, what));
  }
}

}  // namespace towline::tunnel
