#include "proxy/pump/transfer.hpp"

#include <algorithm>

#include "proxy/net/remote_connect.hpp"

namespace towline::pump {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFlushBeforeResetLimit = 5s;
// No event says that a send queue has emptied, so it is polled, ever more slowly while nothing moves.
constexpr Duration kFastestPoll = 2ms;
constexpr Duration kSlowestPoll = 250ms;
// Moving to a pump thread and back costs about as much as relaying a fifth of this.
constexpr std::uint64_t kBulkToOffload = std::uint64_t{1024} * 1024;

}  // namespace

Transfer::Transfer(LoopResources& resources, net::Socket& client, net::Socket& target, Duration idle_timeout, Callbacks& owner)
    : resources_(resources),
      client_(client),
      target_(target),
      owner_(owner),
      upstream_(client, target),
      downstream_(target, client),
      timer_(resources.loop, [this] { on_timer(); }),
      idle_timeout_(idle_timeout),
      last_progress_(resources.loop.now()) {}

void Transfer::start(std::span<const char> from_client, std::span<const char> from_target) {
  client_.set_callbacks(*this);
  target_.set_callbacks(*this);
  start_idle_timer();
  upstream_.deliver(from_client);
  downstream_.deliver(from_target);
  on_ready();
}

void Transfer::start_idle_timer() {
  if (idle_timeout_ > 0ms) timer_.start(std::max(last_progress_ + idle_timeout_ - resources_.loop.now(), 0ms));
}

void Transfer::stop() {
  recall();
  offload_.reset();
  timer_.stop();
}

bool Transfer::leave_pipes() {
  recall();
  return upstream_.leave_pipe() && downstream_.leave_pipe();
}

SavedPump Transfer::save() const {
  return {.upstream = upstream().save(), .downstream = downstream().save(), .last_progress = last_progress()};
}

void Transfer::restore(const SavedPump& saved) {
  upstream_.restore(saved.upstream);
  downstream_.restore(saved.downstream);
  written_ = upstream_.written() + downstream_.written();
  last_progress_ = saved.last_progress;
  start(saved.upstream.backlog, saved.downstream.backlog);
}

void Transfer::run_directions(const Turn& turn) {
  if (!client_.error() && !target_.error()) upstream_.run(turn);
  if (!client_.error() && !target_.error()) downstream_.run(turn);
}

std::optional<CloseReason> Transfer::outcome() const {
  using enum Direction::State;
  if (client_.error()) return CloseReason::client_failed;
  if (target_.error()) return CloseReason::target_failed;
  if (upstream_.state() == no_memory || downstream_.state() == no_memory) return CloseReason::no_memory;
  if (upstream_.state() == ended && downstream_.state() == ended) return CloseReason::clean;
  return std::nullopt;
}

void Transfer::on_ready() {
  if (!thread_buffer_.empty()) {
    run_on_pump_thread();
    return;
  }
  if (offload_) return;  // it is about to leave, and is called again on whichever thread then has it
  const auto bulk_before = bulk();
  const auto written_before = written_;
  run_directions(resources_.turn());
  if (client_.error() || target_.error()) {
    flush_before_reset();
  } else if (const auto reason = outcome()) {
    finish(*reason);
  } else {
    record_writes();
    if (bulk() > bulk_before && bulk() - bulk_counted_ >= kBulkToOffload && can_offload())
      offload_ = resources_.threads.offer(*this);
    if (written_ > written_before && !upstream_.large() && !downstream_.large())
      resources_.threads.record_small_message();
  }
}

// After one socket has failed, delivers its remaining bytes to the other, then finishes. The reset that follows
// destroys the survivor's send queue, so that queue has to empty first.
void Transfer::flush_before_reset() {
  const auto now = resources_.loop.now();
  if (failure_ == CloseReason::clean) {
    failure_ = client_.error() ? CloseReason::client_failed : CloseReason::target_failed;
    last_progress_ = now;
  }
  const bool client_lost = failure_ == CloseReason::client_failed;
  auto& survivor = client_lost ? target_ : client_;
  auto& saved = client_lost ? upstream_ : downstream_;
  auto& lost = client_lost ? downstream_ : upstream_;
  // Discards what the survivor sends, since a peer that writes everything before it reads would otherwise block. This
  // stops once it has our FIN: it could then finish as if the stream had ended cleanly.
  if (saved.state() != Direction::State::ended && !survivor.error()) lost.run(resources_.turn());
  if (!survivor.error()) saved.run(resources_.turn());
  record_writes();
  record_acknowledgements();
  const auto stalled = now - last_progress_;
  const auto* remote = survivor.remote_connect();
  const bool delivered =
      saved.state() != Direction::State::open && (unsent_ == 0 || (remote != nullptr && remote->resets_in_order()));
  if (survivor.error() || stalled >= kFlushBeforeResetLimit || delivered) {
    finish(failure_);
  } else {
    timer_.start(std::clamp(stalled / 2, kFastestPoll, kSlowestPoll));
  }
}

void Transfer::on_timer() {
  if (failure_ != CloseReason::clean) {
    flush_before_reset();
    return;
  }
  record_acknowledgements();
  const auto left = last_progress_ + idle_timeout_ - resources_.loop.now();
  if (left > 0ms) {
    timer_.start(left);
  } else {
    finish(CloseReason::idle);
  }
}

void Transfer::record_writes() {
  const auto written = upstream_.written() + downstream_.written();
  if (std::exchange(written_, written) != written) last_progress_ = resources_.loop.now();
}

// Counts a change in the kernel's send queues as progress. A slow reader can drain them for a long time without a new
// write from us.
void Transfer::record_acknowledgements() {
  const auto unsent = (client_.error() ? 0 : client_.unsent()) + (target_.error() ? 0 : target_.unsent());
  if (std::exchange(unsent_, unsent) != unsent) last_progress_ = resources_.loop.now();
}

void Transfer::finish(CloseReason reason) {
  stop();
  owner_.on_transfer_done(reason);
}

}  // namespace towline::pump
