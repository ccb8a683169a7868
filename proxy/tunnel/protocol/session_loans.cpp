// The part of Session that lends streams to workers. It never waits for one: what a stream misses is kept for its
// return.
#include "proxy/tunnel/protocol/session.hpp"
#include "proxy/tunnel/protocol/stream_loan.hpp"

namespace towline::tunnel {

struct Session::Absence final : StreamLoan::Lender {
  Absence(Session& lender, net::Stay& at, const Status& last) : session(lender), stay(at), theirs(last) {}

  void send_status(const Status& status) override { session.send(status); }
  void take_back(StreamLoan::Node stream) override {
    session.absent_.erase(stream.key());
    session.catch_up(session.streams_.insert(std::move(stream)).position->second, *this);
  }

  Session& session;
  net::Stay& stay;
  StreamLoan* loan = nullptr;  // only to be used on the worker
  Duration since = session.owner_.now();
  Status theirs;       // the last that was passed to the worker
  std::string frames;  // those that wait for the stream's return, encoded
  bool missed_login = false;
};

std::unique_ptr<StreamLoan> Session::lend(TunnelStream& stream, net::Stay& stay) {
  assert(thread_.is_this_thread());
  const auto id = stream.open().stream;
  std::erase(watched_, id);
  std::erase(pending_, id);
  for (auto& queue : sending_) std::erase(queue, id);
  const auto absence = absent_[id] = std::make_shared<Absence>(*this, stay, stream.state().theirs());
  auto loan = std::make_unique<StreamLoan>(streams_.extract(id), stay, absence);
  absence->loan = loan.get();
  return loan;
}

// Returns false unless the frame is about a stream that a worker has.
bool Session::receive_for_absent(const Frame& frame) {
  const auto stream_of = [](const auto& each) -> StreamId {
    if constexpr (requires { each.stream; }) return each.stream;
    return 0;
  };
  const auto found = absent_.empty() ? absent_.end() : absent_.find(std::visit(stream_of, frame));
  if (found == absent_.end()) return false;
  auto& absence = *found->second;
  const auto* status = std::get_if<Status>(&frame);
  if (absence.frames.empty() && status != nullptr && status->generation == absence.theirs.generation &&
      status->flags == absence.theirs.flags) {
    absence.theirs = *status;
    absence.stay.post_to_worker(
        [loan = absence.loan, acknowledgement = *status, now = time()] { loan->on_status(acknowledgement, now); });
    return true;
  }
  if (absence.frames.empty()) absence.stay.recall();
  if (absence.frames.size() <= most_kept_for_absent()) encode(frame, absence.frames);
  return true;
}

// More than a peer can send for one stream within its window.
std::size_t Session::most_kept_for_absent() const {
  return 2 * std::max<std::size_t>(terms_.our_window, kStartWindow);
}

void Session::recall_absent() {
  for (const auto& [id, absence] : absent_) absence->stay.recall();
}

// Frames of the previous control link may always be lost, and these may name data links that are no longer valid.
void Session::record_login_for_absent() {
  for (const auto& [id, absence] : absent_) {
    absence->frames.clear();
    absence->missed_login = true;
  }
  recall_absent();
}

void Session::catch_up(TunnelStream& stream, const Absence& absence) {
  stream.queued = {.missed_tick = true};
  mark_pending(stream);
  if (absence.frames.size() > most_kept_for_absent())
    stream.abort(Error::protocol(), "the other end sent more than its window");
  if (stream.abort_reason()) return;
  // The stream may have left the worker before the last Status arrived there.
  if (absence.theirs != stream.state().theirs()) stream.on_status(absence.theirs);
  if (stalled_at_ >= absence.since) stream.state().suspect_link();
  if (absence.missed_login) stream.on_login();
  for (std::string_view rest = absence.frames; const auto frame = decode(rest).value_or(std::nullopt);)
    dispatch(*frame);
  if (!connected_) stream.on_control_link_lost();
}

}  // namespace towline::tunnel
