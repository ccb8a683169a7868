#include "proxy/stream/connecting.hpp"

#include <algorithm>

#include "proxy/net/remote_connect.hpp"

namespace towline::route {
namespace {

using namespace std::chrono_literals;
using ConnectState = net::ConnectState;
using Hello = tls::HelloInspector::State;

// How long to wait for the client's TLS hello after the target has hung up, so that it can be replayed to another.
constexpr Duration kGraceForFirstByte = 500ms;
constexpr Duration kGraceForRestOfHello = 5s;
constexpr std::size_t kReadSize = tls::HelloInspector::kMaxHello;

}  // namespace

Connecting::Connecting(pump::LoopResources& resources, net::Socket& client, tls::HelloInspector& hello, RoutePort& port,
                       const target::ClientInfo& client_info, Callbacks& owner)
    : resources_(resources),
      client_(client),
      hello_(hello),
      port_(port),
      owner_(owner),
      dialer_(resources.loop, port.balancer(), {.limit = port.route().hold, .for_closed_port = port.holds_for_closed()},
              client_info, *this),
      grace_(resources.loop, [this] { pass_on_hang_up(); }),
      idle_(resources.loop, [this] { owner_.on_connect_failed(Failure::idle); }),
      idle_timeout_(port.route().idle_timeout) {}

void Connecting::start(std::string_view received) {
  hello_.scan(received);
  received_.assign(received.begin(), received.end());
  set_held(true);
  client_.set_callbacks(*this);
  read_client();
  dialer_.start();
}

SavedConnecting Connecting::save(std::vector<net::SavedSocket>& sockets) const {
  return {.dialer = dialer_.save(sockets),
          .received = {received_.begin(), received_.end()},
          .sent = sent_,
          .held = held_,
          .pending = pending_,
          .sent_past_hello = sent_past_hello_,
          .client_ended = client_ended_,
          .target_ended = target_ended_,
          .hang_up_passed_on = hang_up_passed_on_,
          .timed = !began_};
}

void Connecting::restore(const SavedConnecting& saved, std::unique_ptr<net::Socket> target,
                         const target::Candidate& chosen, net::RestoredSockets& sockets) {
  received_.assign(saved.received.begin(), saved.received.end());
  sent_ = std::min<std::size_t>(saved.sent, received_.size());
  pending_ = saved.pending;
  sent_past_hello_ = saved.sent_past_hello;
  client_ended_ = saved.client_ended;
  target_ended_ = saved.target_ended;
  hang_up_passed_on_ = saved.hang_up_passed_on;
  began_ = std::chrono::steady_clock::now() - (resources_.loop.now() - saved.dialer.started);
  if (saved.timed) began_.reset();
  set_held(saved.held);
  client_.set_callbacks(*this);
  if (chosen.target != nullptr) target_ = std::move(target);
  if (!target_) {
    dialer_.restore(saved.dialer, {}, sockets);
    return;
  }
  dialer_.restore(saved.dialer, chosen, sockets);
  target_->set_callbacks(*this);
  record_activity();
  on_ready();
}

void Connecting::cancel() {
  drop_target();
  set_held(false);
}

void Connecting::set_held(bool held) {
  if (std::exchange(held_, held) == held) return;
  if (held) {
    ++port_.counters().held;
  } else {
    --port_.counters().held;
    owner_.on_hold_over();
  }
}

void Connecting::drop_target() {
  if (target_) set_held(true);
  dialer_.cancel();
  grace_.stop();
  idle_.stop();
  target_.reset();
}

bool Connecting::try_another_target() {
  const bool replayable = hello_.state() == Hello::complete || hello_.state() == Hello::silent;
  if (!replayable || hang_up_passed_on_ || sent_past_hello_ ||
      std::ranges::none_of(port_.balancer().targets(), &target::Target::has_available))
    return false;
  drop_target();
  dialer_.start_over();
  return true;
}

void Connecting::record_reached() {
  set_held(false);
  if (began_) port_.counters().dial_times.add(std::chrono::steady_clock::now() - *began_);
  began_.reset();
}

// Restarts the idle timer, but only once there is a target. Until then `hold` is the limit.
void Connecting::record_activity() {
  if (target_ && idle_timeout_ > 0ms) idle_.start(idle_timeout_);
}

void Connecting::on_dialled(std::unique_ptr<net::Socket> socket) {
  target_ = std::move(socket);
  owner_.on_target(*target_);
  target_->set_callbacks(*this);
  target_ended_ = false;
  sent_ = 0;
  sent_past_hello_ = false;
  pending_ =
      net::connect_state(*target_) == ConnectState::pending || net::connect_state(*target_) == ConnectState::refused;
  if (!pending_) {
    if (auto* remote = client_.remote_connect()) remote->report_connected();
    record_reached();
  }
  record_activity();
  on_ready();
}

void Connecting::on_dial_failed() {
  owner_.on_connect_failed(client_.error() ? Failure::client_left : Failure::no_target);
}

// Handles a target socket whose remote connect was pending. Returns false once it can be treated like any other socket.
bool Connecting::await_remote_connect() {
  if (net::connect_state(*target_) == ConnectState::refused) {
    const std::string reason(target_->failure_reason());
    drop_target();
    dialer_.refused(reason);
    return true;
  }
  if (net::connect_state(*target_) == ConnectState::connected) {
    dialer_.reached();
    record_reached();
  }
  pending_ = net::connect_state(*target_) == ConnectState::pending && !target_->error() && !client_.error();
  if (!pending_) return false;
  // Sends the client's bytes before the agent has answered, which saves a round trip.
  read_client();
  sent_past_hello_ = !hello_.undecided() && hello_.state() != Hello::complete;
  send_received();
  if (client_.error()) finish();
  return true;
}

void Connecting::on_ready() {
  if (target_ && pending_ && await_remote_connect()) return;
  // Reads the target first: if it has already hung up, nothing more must be sent to it.
  if (target_ && !target_ended_) {
    const auto result = target_->read(resources_.buffer);
    if (result.status == net::IoResult::moved) {
      dialer_.confirm();
      finish(std::span(resources_.buffer).first(result.bytes));
      return;
    }
    target_ended_ = result.status != net::IoResult::blocked;
  }
  read_client();
  if (!target_) {
    // The client has failed, so stop retrying. A dial under way may still deliver what it sent before its reset.
    if (client_.error()) dialer_.stop_holding();
  } else if (target_ended_ && !client_.error()) {
    after_hang_up();
  } else if (!client_.error() && (hello_.state() == Hello::complete || (hello_.undecided() && !client_ended_))) {
    send_received();
  } else {
    if (hello_.state() == Hello::not_tls) dialer_.confirm();  // without a TLS hello, connecting is proof enough
    finish();
  }
}

void Connecting::read_client() {
  while (!client_ended_ && (hello_.undecided() || hello_.state() == Hello::complete)) {
    const auto result = client_.read(std::span(resources_.buffer).first(kReadSize));
    if (result.status == net::IoResult::blocked) break;
    const auto bytes = std::span(resources_.buffer).first(result.bytes);
    client_ended_ = bytes.empty();
    hello_.scan(bytes);
    received_.insert(received_.end(), bytes.begin(), bytes.end());
    record_activity();
    grace_.stop();
  }
  if (hello_.state() == Hello::not_tls) client_.reset_on_close(true);
}

void Connecting::send_received() {
  const bool sound = !target_->error();
  while (sent_ < received_.size()) {
    const auto result = target_->write(std::span(received_).subspan(sent_));
    if (result.status == net::IoResult::blocked) return;
    if (result.status == net::IoResult::failed) break;
    sent_ += result.bytes;
  }
  if (client_ended_ && !client_.error()) target_->shutdown_write();
  if (sound && target_->error()) target_->yield();  // to read what the target sent before it failed
}

void Connecting::after_hang_up() {
  const bool has_hello = hello_.state() == Hello::complete || hello_.state() == Hello::followed;
  const bool refused = net::connect_state(*target_) == ConnectState::refused;
  if ((has_hello || refused) && !hang_up_passed_on_ && !sent_past_hello_) {
    const std::string reason(refused ? target_->failure_reason() : "it accepts, and closes without a byte");
    drop_target();
    dialer_.redial(reason);
  } else if (!hello_.undecided() || client_ended_) {
    finish();
  } else if (hang_up_passed_on_) {
    pass_on_hang_up();
  } else if (!grace_.running()) {
    grace_.start(hello_.state() == Hello::silent ? kGraceForFirstByte : kGraceForRestOfHello);
  }
}

// Passes the target's hang-up to the client. A FIN may be only a half-close, so it is forwarded without starting the
// pump: whether this client may be reset depends on what it sends next.
void Connecting::pass_on_hang_up() {
  hang_up_passed_on_ = true;
  if (target_->error()) {
    finish();
  } else {
    client_.shutdown_write();
  }
}

void Connecting::finish(std::span<const char> from_target) {
  set_held(false);
  grace_.stop();
  idle_.stop();
  owner_.on_connected({.target = std::move(target_),
                       .chosen = dialer_.chosen(),
                       .already_sent = sent_,
                       .from_client = std::span(received_).subspan(sent_),
                       .from_target = from_target});
}

}  // namespace towline::route
