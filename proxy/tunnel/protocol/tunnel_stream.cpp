#include "proxy/tunnel/protocol/tunnel_stream.hpp"

#include <algorithm>

#include "proxy/tunnel/protocol/tunnel_socket.hpp"

namespace towline::tunnel {
namespace {

using io::Transfer;
using Reach = io::Socket::Reach;

constexpr const char* kNoResume = "its link failed, and resume is off";
constexpr std::uint64_t kLongestResumeMs = std::uint64_t{1} << 40U;

}  // namespace

Lane::Lane(Owner& owner, RetentionPool& pool, const Terms& terms, const Open& open)
    : owner_(owner),
      terms_(terms),
      open_(open),
      ledger_(open.stream, Duration(std::min(open.resume_ms, kLongestResumeMs))),
      retention_(pool),
      sealing_(open.encrypt) {
  apply_sealing();
}

Lane::~Lane() {
  if (user_ == nullptr) return;
  user_->fail(io::Error::aborted());
  user_->lane_ = nullptr;
}

std::unique_ptr<io::Socket> Lane::make_socket() {
  auto socket = std::make_unique<LaneSocket>(*this);
  user_ = socket.get();
  if (terms_.role == Role::gateway) user_->reach_ = Reach::pending;
  wake_later();
  return socket;
}

std::optional<bool> Lane::wanted_link() const {
  const bool first = ledger_.mine().generation == 0 && !ledger_.mine().has(Status::closed);
  if (fate_ || ledger_.linked() || (!first && !ledger_.owes_bytes())) return std::nullopt;
  return ledger_.mine().has(Status::sealed) ? true : sealing_.sealed();
}

bool Lane::can_start_over() const {
  return user_ != nullptr && (ledger_.mine().generation == 0 || sealing_.only_hello());
}

bool Lane::take(const Status& status) {
  if (!ledger_.take(status) || (terms_.role == Role::gateway && status.generation > ledger_.mine().generation)) {
    give_up(io::Error::protocol(), "the other end named an offset that was never sent");
    return false;
  }
  const auto& theirs = ledger_.theirs();
  retention_.trim(theirs.received);
  if (user_ != nullptr && theirs.has(Status::reached)) user_->reach_ = Reach::reached;
  if (user_ != nullptr && theirs.has(Status::reset)) user_->fail(io::Error::reset());
  apply_sealing();
  if (link_.socket && theirs.generation == ledger_.mine().generation) {
    if (theirs.has(Status::unlinked)) {
      lose_link(theirs.has(Status::silent));
    } else if (!writing_) {
      start_writing();
    }
  }
  wake_later();
  return true;
}

void Lane::attach(std::uint32_t generation, Link link) {
  drop_link(false);
  ledger_.note_link(generation, link.id);
  link_ = std::move(link);
  wake_later();
  if (!link_.socket) {
    ledger_.note_link_lost(false);
    return;
  }
  link_.socket->observe(*this);
  link_.socket->reset_on_close(true);
  apply_sealing();
  // The agent has just been told where the gateway stands. The gateway must ask, unless nothing can have crossed yet.
  if (link_.socket && (terms_.role == Role::agent || generation == 1)) start_writing();
}

void Lane::start_writing() {
  const auto offset = ledger_.theirs().received;
  if (ledger_.theirs().has(Status::closed)) return;
  retention_.leave_pipes();
  if (offset < retention_.begin()) {
    give_up(io::Error::aborted(), "its link failed after its copy was dropped for lack of memory (resume_memory)");
    return;
  }
  retention_.rewind(offset);
  writing_ = true;
  flush();
}

void Lane::flush() {
  while (writing_ && retention_.cursor() < retention_.end()) {
    const auto result = link_.socket->write(retention_.unwritten());
    if (result.status == Transfer::failed) lose_link(false);
    if (result.status != Transfer::moved) break;
    retention_.advance(result.bytes);
  }
  retention_.trim(ledger_.keeps_copy() ? ledger_.theirs().received : retention_.cursor());
}

void Lane::lose_link(bool silently) {
  drop_link(silently);
  if (ledger_.survives_link() || ledger_.finished()) return;
  // Once this end has closed, the other closes the link in the ordinary course.
  give_up(io::Error::aborted(), ledger_.mine().has(Status::closed) ? "" : kNoResume);
}

void Lane::drop_link(bool silently) {
  if (!link_.socket) return;
  arrivals_ += link_.socket->arrivals();
  link_ = {};
  writing_ = false;
  ledger_.note_link_lost(silently);
  wake_later();
}

void Lane::apply_sealing() {
  if (sealing_.sealed() == true || ledger_.theirs().has(Status::sealed)) ledger_.raise(Status::sealed);
  if (ledger_.mine().has(Status::sealed) && !link_.sealed) drop_link(false);
}

bool Lane::tick(const Ledger::Weather& weather) {
  if (fate_) return false;
  if (terms_.role == Role::gateway) sealing_.tick(weather.now);
  // Pipes are few, and a stalled stream has no use for speed.
  if (std::exchange(kept_from_, retention_.begin()) == retention_.begin()) retention_.leave_pipes();
  ledger_.note_copy_from(retention_.begin());
  const auto arrivals = ledger_.mine().received + arrivals_ + (link_.socket ? link_.socket->arrivals() : 0);
  const auto verdict = ledger_.judge(weather, hungry_, arrivals);
  if (verdict == Ledger::Verdict::replace_link) lose_link(true);
  if (verdict == Ledger::Verdict::give_up) give_up(io::Error::timed_out(), "it had no link for too long (resume)");
  return verdict == Ledger::Verdict::waiting;
}

std::optional<Status> Lane::report(bool routine) {
  return ledger_.report(routine, terms_.acknowledge_every);
}

void Lane::give_up(io::Error error, std::string reason, bool refused) {
  if (fate_) return;
  // Without a link, no byte can have left.
  const bool unsent =
      ledger_.mine().generation == 0 && !ledger_.mine().has(Status::reached) && !ledger_.theirs().has(Status::reached);
  fate_ = Fate{.error = error, .reason = std::move(reason), .refused = refused || unsent};
  drop_link(false);
  wake_later();
  if (user_ == nullptr) return;
  user_->fail(error);
  user_->refusal_ = fate_->reason;
  if (fate_->refused && user_->reach_ == Reach::pending) user_->reach_ = Reach::refused;
}

void Lane::wake_later() {
  wake_ = true;
  owner_.touch(*this);
}

void Lane::wake_user() {
  auto* user = user_;
  if (user == nullptr || (!std::exchange(wake_, false) && !fate_)) return;
  if (fate_) {
    user->lane_ = nullptr;
    user_ = nullptr;
  }
  user->notify();
}

void Lane::on_ready() {
  // Bytes that are still in a failed link will be sent again. Without resumption they are left for read() to save.
  if (link_.socket->error() && (ledger_.survives_link() || user_ == nullptr)) lose_link(false);
  flush();
  if (user_ != nullptr && !fate_) user_->notify();
}

Transfer Lane::read(std::span<char> buffer) {
  const auto left = ledger_.left_to_read();
  if (left == 0) {
    read_to_end_ = true;
    return {.status = ledger_.theirs().has(Status::ended) ? Transfer::ended : Transfer::failed};
  }
  Transfer result;
  if (link_.socket) result = link_.socket->read(buffer.first(std::min(buffer.size(), left.value_or(buffer.size()))));
  hungry_ = result.status != Transfer::moved;
  if (result.status == Transfer::moved) {
    if (terms_.role == Role::agent) sealing_.from_client(buffer.first(result.bytes));
    note_received(result.bytes);
    return result;
  }
  if (result.status != Transfer::blocked) lose_link(false);  // a link's own end is never the stream's
  return {.status = fate_ ? Transfer::failed : Transfer::blocked};
}

void Lane::note_received(std::size_t count) {
  ledger_.note_received(count);
  if (ledger_.is_urgent(terms_.acknowledge_every)) owner_.touch(*this);
}

// How many more bytes it may take from its user.
std::size_t Lane::room() const {
  if (retention_.end() - retention_.cursor() >= Retention::kBlockSize) return 0;
  return terms_.window - (ledger_.keeps_copy() ? std::min(ledger_.unacknowledged(), terms_.window) : 0);
}

Transfer Lane::write(std::span<const char> bytes) {
  if (room() == 0) return {};
  const auto count = retention_.append(bytes.first(std::min(bytes.size(), room())));
  if (terms_.role == Role::gateway) {
    sealing_.from_client(bytes.first(count));
  } else {
    sealing_.no_hello_follows();
  }
  return send_appended(count);
}

Transfer Lane::send_appended(std::size_t count) {
  if (count == 0) {
    give_up(io::Error::out_of_memory(), "there was no memory for its bytes");
    return {.status = Transfer::failed};
  }
  ledger_.note_sent(count);
  apply_sealing();
  flush();
  if (!link_.socket) owner_.touch(*this);
  return {.status = Transfer::moved, .bytes = count, .copied = true};
}

bool Lane::can_splice_into() const {
  return link_.socket && sealing_.sealed() && ledger_.left_to_read() != 0 && link_.socket->can_splice_into();
}

// Even for an encrypted link: out of a pipe, bytes go straight to where they are kept. A stream's start is always
// copied, since it decides the sealing.
bool Lane::can_splice_from() const {
  return writing_ && ledger_.past_start();
}

bool Lane::link_takes_splices() const {
  return writing_ && retention_.cursor() == retention_.end() && link_.socket->can_splice_from();
}

Transfer Lane::splice_into(int pipe, std::size_t most) {
  const auto result = link_.socket->splice_into(pipe, std::min(most, ledger_.left_to_read().value_or(most)));
  if (result.status == Transfer::moved) hungry_ = false;
  note_received(result.bytes);
  return result;
}

Transfer Lane::splice_from(io::Pipe& pipe, std::size_t most) {
  if (!ledger_.keeps_copy() && link_takes_splices()) {
    const auto result = link_.socket->splice_from(pipe, most);
    if (result.status == Transfer::failed) give_up(io::Error::aborted(), kNoResume);
    retention_.skip(result.bytes);
    ledger_.note_sent(result.bytes);
    return result;
  }
  most = std::min(most, room());
  if (most == 0) return {};
  if (const auto teed = link_takes_splices() ? retention_.tee(pipe, most) : 0; teed > 0) {
    const auto result = link_.socket->splice_from(pipe, teed);
    retention_.keep_teed(result.bytes);
    ledger_.note_sent(result.bytes);
    if (result.status != Transfer::failed) return result;
    lose_link(false);
  }
  // Bytes that stayed in the user's pipe would not count as sent, and so would never ask for a new link.
  return send_appended(retention_.append(pipe, most));
}

void Lane::raise(unsigned flags) {
  if (terms_.role == Role::agent && flags != Status::reached && !ledger_.mine().has(Status::reached)) {
    give_up(io::Error::aborted(), "its target does not answer", true);
    return;
  }
  ledger_.raise(flags);
  if (terms_.role == Role::gateway) sealing_.no_hello_follows();
  owner_.touch(*this);
}

void Lane::yield() {
  if (link_.socket) {
    link_.socket->yield();
  } else {
    wake_later();
  }
}

void Lane::close(bool reset) {
  user_ = nullptr;
  hungry_ = false;
  // As with TCP, closing with bytes unread is an abort.
  const bool whole = !reset && read_to_end_ && ledger_.theirs().has(Status::ended);
  raise(Status::closed | (whole ? Status::ended : Status::reset));
}

}  // namespace towline::tunnel
