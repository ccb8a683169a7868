// The part of TunnelStream that moves it to a pump thread and back. That thread only relays and acknowledges bytes. For
// anything else, the stream goes back to its session.
#include "proxy/tunnel/protocol/tunnel_socket.hpp"

namespace towline::tunnel {

// Whether the stream flows on a link of its own that both ends know of, and has nothing for its session to do.
bool TunnelStream::steady() const {
  const auto& mine = state_.mine();
  const auto& theirs = state_.theirs();
  const auto flags = static_cast<unsigned>(mine.flags | theirs.flags);
  return !abort_reason_ && writing_ && link_.socket && link_.socket->offloadable() != nullptr &&
         theirs.generation == mine.generation && (flags & Status::reached) != 0 &&
         (flags & (Status::reset | Status::closed)) == 0;
}

void TunnelStream::leave_main_loop(net::Offload& offload) {
  offloaded_ = std::make_unique<Offloaded>(Offloaded{.offload = &offload, .theirs = state_.theirs()});
  link_.socket->offloadable()->leave_main_loop(offload);
}

Error TunnelStream::join_pump_thread(event::Loop& loop) {
  mark_pending();
  return link_.socket->offloadable()->join_pump_thread(loop);
}

void TunnelStream::leave_pump_thread() const {
  if (link_.socket) link_.socket->offloadable()->leave_pump_thread();
}

void TunnelStream::rejoin_main_loop(event::Loop& loop) {
  if (link_.socket) link_.socket->offloadable()->rejoin_main_loop(loop);
  const auto latest = std::exchange(offloaded_, nullptr)->theirs;
  missed_tick_ = true;
  // The stream may have left the thread before the last Status arrived there.
  if (!abort_reason_ && latest != state_.theirs()) on_status(latest, owner_.time());
  mark_pending();
}

bool TunnelStream::forward(const Status& status) {
  if (!offloaded_) return false;
  auto& latest = offloaded_->theirs;
  if (status.generation != latest.generation || status.flags != latest.flags) return false;
  latest = status;
  offloaded_->offload->post_to_pump_thread([this, status, time = owner_.time()] { on_status(status, time); });
  return true;
}

void TunnelStream::recall() const {
  if (offloaded_) offloaded_->offload->recall();
}

void TunnelStream::mark_pending() {
  if (!offloaded_) {
    owner_.mark_pending(*this);
  } else if (!std::exchange(offloaded_->pending, true)) {
    offloaded_->offload->defer([this] { run_pending_offloaded(); });
  }
}

// What Session::run_pending() does for a stream on the main loop.
void TunnelStream::run_pending_offloaded() {
  offloaded_->pending = false;
  auto& offload = *offloaded_->offload;
  if (!steady()) {
    offload.end();
    return;
  }
  if (const auto status = report(false))
    offload.post_to_main_loop([&owner = owner_, status] { owner.send_status(*status); });
  wake_user();
}

}  // namespace towline::tunnel
