#include "proxy/pump/pump.hpp"

#include <algorithm>

namespace towline::pump {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSalvagePatience = 5s;
// No event says that a send queue has emptied, so it is polled, ever more slowly while nothing moves.
constexpr Duration kFastestPoll = 2ms;
constexpr Duration kSlowestPoll = 250ms;

}  // namespace

Pump::Pump(Workspace& workspace, io::Socket& client, io::Socket& target, Duration idle_timeout, Owner& owner)
    : workspace_(workspace),
      client_(client),
      target_(target),
      owner_(owner),
      upstream_(client, target),
      downstream_(target, client),
      timer_(workspace.loop, [this] { on_timer(); }),
      idle_timeout_(idle_timeout),
      last_progress_(workspace.loop.now()) {}

void Pump::start(std::span<const char> from_client, std::span<const char> from_target) {
  client_.observe(*this);
  target_.observe(*this);
  if (idle_timeout_ > 0ms) timer_.start(idle_timeout_);
  upstream_.deliver(from_client);
  downstream_.deliver(from_target);
  on_ready();
}

void Pump::on_ready() {
  if (!client_.error() && !target_.error()) upstream_.run(workspace_);
  if (!client_.error() && !target_.error()) downstream_.run(workspace_);
  if (client_.error() || target_.error()) {
    salvage();
  } else if (upstream_.state() == Flow::State::no_memory || downstream_.state() == Flow::State::no_memory) {
    finish(Outcome::no_memory);
  } else if (upstream_.state() == Flow::State::ended && downstream_.state() == Flow::State::ended) {
    finish(Outcome::clean);
  } else {
    note_writes();
  }
}

// One socket has failed. A reset destroys the survivor's send queue, so that has to empty first.
void Pump::salvage() {
  const auto now = workspace_.loop.now();
  if (failure_ == Outcome::clean) {
    failure_ = client_.error() ? Outcome::client_failed : Outcome::target_failed;
    last_progress_ = now;
  }
  const bool client_lost = failure_ == Outcome::client_failed;
  auto& survivor = client_lost ? target_ : client_;
  auto& saved = client_lost ? upstream_ : downstream_;
  auto& lost = client_lost ? downstream_ : upstream_;
  // A peer that reads only after it has written everything needs its bytes taken. But once it has our FIN, that
  // would let it finish as if all were well.
  if (saved.state() != Flow::State::ended && !survivor.error()) lost.run(workspace_);
  if (!survivor.error()) saved.run(workspace_);
  note_writes();
  note_acknowledgements();
  const auto stalled = now - last_progress_;
  const bool delivered = saved.state() != Flow::State::open && (unsent_ == 0 || survivor.resets_in_order());
  if (survivor.error() || stalled >= kSalvagePatience || delivered) {
    finish(failure_);
  } else {
    timer_.start(std::clamp(stalled / 2, kFastestPoll, kSlowestPoll));
  }
}

void Pump::on_timer() {
  if (failure_ != Outcome::clean) {
    salvage();
    return;
  }
  note_acknowledgements();
  const auto left = last_progress_ + idle_timeout_ - workspace_.loop.now();
  if (left > 0ms) {
    timer_.start(left);
  } else {
    finish(Outcome::idle);
  }
}

void Pump::note_writes() {
  const auto written = upstream_.written() + downstream_.written();
  if (std::exchange(written_, written) != written) last_progress_ = workspace_.loop.now();
}

// A slow reader can live off the kernel's send queue for a long time without a write of ours.
void Pump::note_acknowledgements() {
  const auto unsent = (client_.error() ? 0 : client_.unsent()) + (target_.error() ? 0 : target_.unsent());
  if (std::exchange(unsent_, unsent) != unsent) last_progress_ = workspace_.loop.now();
}

void Pump::finish(Outcome outcome) {
  stop();
  owner_.on_pump_done(outcome);
}

}  // namespace towline::pump
