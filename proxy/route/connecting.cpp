#include "proxy/route/connecting.hpp"

#include <algorithm>

namespace towline::route {
namespace {

using namespace std::chrono_literals;
using Reach = io::Socket::Reach;
using Hello = tls::HelloScanner::State;

// A target can hang up before the hello that it would have ignored has arrived. This long we wait for it.
constexpr Duration kGraceForFirstByte = 500ms;
constexpr Duration kGraceForRestOfHello = 5s;
constexpr std::size_t kReadSize = tls::HelloScanner::kLargestHello;

}  // namespace

Opening::Opening(pump::Workspace& workspace, io::Socket& client, tls::HelloScanner& hello, Port& port,
                 const target::Caller& caller, Owner& owner)
    : workspace_(workspace),
      client_(client),
      hello_(hello),
      port_(port),
      owner_(owner),
      dial_(workspace.loop, port.pool(), port.route().hold, caller, *this),
      grace_(workspace.loop, [this] { pass_on_hang_up(); }),
      idle_(workspace.loop, [this] { owner_.on_not_opened(Failure::idle); }),
      idle_timeout_(port.route().idle_timeout) {}

void Opening::start() {
  client_.observe(*this);
  read_client();
  dial_.start();
}

void Opening::cancel() {
  dial_.cancel();
  grace_.stop();
  idle_.stop();
  target_.reset();
}

bool Opening::move_on() {
  const bool replayable = hello_.state() == Hello::complete || hello_.state() == Hello::silent;
  if (!replayable || hang_up_passed_on_ || sent_past_hello_ ||
      std::ranges::none_of(port_.pool().targets(), &target::Target::awake))
    return false;
  cancel();
  dial_.start_over();
  return true;
}

void Opening::note_reached() {
  if (began_) port_.counters().dial_times.add(std::chrono::steady_clock::now() - *began_);
  began_.reset();
}

// A held client is not idle: `hold` is its limit.
void Opening::note_activity() {
  if (target_ && idle_timeout_ > 0ms) idle_.start(idle_timeout_);
}

void Opening::on_dialled(std::unique_ptr<io::Socket> socket) {
  target_ = std::move(socket);
  target_->observe(*this);
  target_ended_ = false;
  sent_ = 0;
  sent_past_hello_ = false;
  pending_ = target_->reach() == Reach::pending || target_->reach() == Reach::refused;
  if (!pending_) {
    client_.note_reached();
    note_reached();
  }
  note_activity();
  on_ready();
}

void Opening::on_dial_failed() {
  owner_.on_not_opened(client_.error() ? Failure::client_left : Failure::no_target);
}

// False once the target's socket is like any other.
bool Opening::await_reach() {
  if (target_->reach() == Reach::refused) {
    const std::string reason(target_->refusal());
    cancel();
    dial_.refused(reason);
    return true;
  }
  if (target_->reach() == Reach::reached) {
    dial_.reached();
    note_reached();
  }
  pending_ = target_->reach() == Reach::pending && !target_->error() && !client_.error();
  if (!pending_) return false;
  // Not waiting for the agent's answer saves a round trip.
  read_client();
  sent_past_hello_ = !hello_.undecided() && hello_.state() != Hello::complete;
  send_received();
  if (client_.error()) hand_over();
  return true;
}

void Opening::on_ready() {
  if (target_ && pending_ && await_reach()) return;
  // The target goes first: if it has hung up already, nothing more must be sent to it.
  if (target_ && !target_ended_) {
    const auto result = target_->read(workspace_.buffer);
    if (result.status == io::Transfer::moved) {
      dial_.confirm();
      hand_over(std::span(workspace_.buffer).first(result.bytes));
      return;
    }
    target_ended_ = result.status != io::Transfer::blocked;
  }
  read_client();
  if (!target_) {
    // A dial under way may still deliver what the client sent before its reset.
    if (client_.error()) dial_.stop_holding();
  } else if (target_ended_ && !client_.error()) {
    after_hang_up();
  } else if (!client_.error() && (hello_.state() == Hello::complete || (hello_.undecided() && !client_ended_))) {
    send_received();
  } else {
    if (hello_.state() == Hello::not_tls) dial_.confirm();  // what it does with a hello is no test of this target
    hand_over();
  }
}

void Opening::read_client() {
  while (!client_ended_ && (hello_.undecided() || hello_.state() == Hello::complete)) {
    const auto result = client_.read(std::span(workspace_.buffer).first(kReadSize));
    if (result.status == io::Transfer::blocked) break;
    const auto bytes = std::span(workspace_.buffer).first(result.bytes);
    client_ended_ = bytes.empty();
    hello_.scan(bytes);
    received_.insert(received_.end(), bytes.begin(), bytes.end());
    note_activity();
    grace_.stop();
  }
  if (hello_.state() == Hello::not_tls) client_.reset_on_close(true);
}

void Opening::send_received() {
  const bool sound = !target_->error();
  while (sent_ < received_.size()) {
    const auto result = target_->write(std::span(received_).subspan(sent_));
    if (result.status == io::Transfer::blocked) return;
    if (result.status == io::Transfer::failed) break;
    sent_ += result.bytes;
  }
  if (client_ended_ && !client_.error()) target_->end_writing();
  if (sound && target_->error()) target_->yield();  // to read what it may have said first
}

void Opening::after_hang_up() {
  const bool has_hello = hello_.state() == Hello::complete || hello_.state() == Hello::followed;
  const bool refused = target_->reach() == Reach::refused;
  if ((has_hello || refused) && !hang_up_passed_on_ && !sent_past_hello_) {
    const std::string reason(refused ? target_->refusal() : "it accepts, and closes without a byte");
    cancel();
    dial_.redial(reason);
  } else if (!hello_.undecided() || client_ended_) {
    hand_over();
  } else if (hang_up_passed_on_) {
    pass_on_hang_up();
  } else if (!grace_.running()) {
    grace_.start(hello_.state() == Hello::silent ? kGraceForFirstByte : kGraceForRestOfHello);
  }
}

// The target may only have half-closed. The pump still has to wait: how this client may be ended depends on what it
// goes on to send.
void Opening::pass_on_hang_up() {
  hang_up_passed_on_ = true;
  if (target_->error()) {
    hand_over();
  } else {
    client_.end_writing();
  }
}

void Opening::hand_over(std::span<const char> from_target) {
  grace_.stop();
  idle_.stop();
  owner_.on_opened({.target = std::move(target_),
                    .chosen = dial_.chosen(),
                    .already_sent = sent_,
                    .from_client = std::span(received_).subspan(sent_),
                    .from_target = from_target});
}

}  // namespace towline::route
