#include "proxy/stream/connecting.hpp"

#include <algorithm>

#include "proxy/net/remote_connect.hpp"

namespace towline::stream {
namespace {

using namespace std::chrono_literals;
using ConnectState = net::ConnectState;
using Hello = tls::HelloInspector::State;

// How long to wait for the client's TLS hello after the target has hung up, so that it can be replayed to another.
constexpr Duration kGraceForFirstByte = 500ms;
constexpr Duration kGraceForRestOfHello = 5s;
constexpr std::size_t kReadSize = tls::HelloInspector::kMaxHello;

}  // namespace

Connecting::Connecting(pump::Resources& resources, std::unique_ptr<net::Socket> client, tls::HelloInspector& hello,
                       route::RoutePort& port, const route::Admission::Permit& permit,
                       const target::ClientInfo& client_info, Callbacks& owner)
    : resources_(resources),
      client_(std::move(client)),
      hello_(hello),
      port_(port),
      permit_(permit),
      owner_(owner),
      dialer_(resources.loop, port.balancer(), {.limit = port.route().hold, .for_closed_port = port.holds_for_closed()},
              client_info, *this),
      grace_(resources.loop, [this] { pass_on_hang_up(); }),
      idle_(resources.loop, [this] { abort("idle timeout"); }) {
  client_->set_callbacks(*this);
}

void Connecting::start(std::string_view received) {
  received_.assign(received.begin(), received.end());
  enter(Phase::dialling);
  read_client();
  dialer_.start();
}

void Connecting::enter(Phase phase) {
  assert((phase == Phase::inactive || phase == Phase::dialling) == (target_ == nullptr));
  if (is_held(std::exchange(phase_, phase)) != held()) permit_.connection->set_held(port_, held());
}

void Connecting::stop_holding() {
  hold_cut_short_ = true;
  dialer_.stop_holding();
}

void Connecting::abort(std::string_view why) {
  drop_target(Phase::inactive);
  client_->clear_callbacks();
  owner_.on_unserved(std::move(client_), why);
}

void Connecting::set_target(std::unique_ptr<net::Socket> socket) {
  target_ = std::move(socket);
  target_->set_callbacks(*this);
  // An agent keeps its connection to the target while it delivers the last bytes, and that counts against the client.
  if (auto* remote = target_->remote_connect()) remote->keep_until_closed(permit_.share);
}

void Connecting::drop_target(Phase next) {
  dialer_.cancel();
  grace_.stop();
  idle_.stop();
  target_.reset();
  enter(next);
}

bool Connecting::try_another_target() {
  const bool replayable = hello_.state() == Hello::complete || hello_.state() == Hello::silent;
  if (!replayable || !may_replay() || std::ranges::none_of(port_.balancer().targets(), &target::Target::has_available))
    return false;
  drop_target();
  dialer_.start_over();
  return true;
}

void Connecting::record_reached() {
  if (began_) port_.counters().dial_times.add(std::chrono::steady_clock::now() - *began_);
  began_.reset();
}

// Restarts the idle timer, but only once there is a target. Until then `hold` is the limit.
void Connecting::record_activity() {
  if (target_ && port_.route().idle_timeout > 0ms) idle_.start(port_.route().idle_timeout);
}

void Connecting::on_dialled(std::unique_ptr<net::Socket> socket) {
  assert(phase_ == Phase::dialling);
  set_target(std::move(socket));
  sent_ = 0;
  sent_past_hello_ = false;
  if (const auto state = net::connect_state(*target_);
      state == ConnectState::pending || state == ConnectState::refused) {
    enter(Phase::awaiting_remote);
  } else {
    enter(Phase::awaiting_reply);
    if (auto* remote = client_->remote_connect()) remote->report_connected();
    record_reached();
  }
  record_activity();
  on_ready();
}

void Connecting::on_dial_failed() {
  if (!client_->error() && !hold_cut_short_) port_.record_unserved(dialer_.client_info().peer);
  abort(client_->error() ? "client left while held" : "no target answered");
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
  if (net::connect_state(*target_) != ConnectState::pending || target_->error() || client_->error()) {
    enter(Phase::awaiting_reply);
    return false;
  }
  // Sends the client's bytes before the agent has answered, which saves a round trip.
  read_client();
  sent_past_hello_ = !hello_.undecided() && hello_.state() != Hello::complete;
  send_received();
  if (client_->error()) finish();
  return true;
}

void Connecting::on_ready() {
  if (phase_ == Phase::awaiting_remote && await_remote_connect()) return;
  // Reads the target first: if it has already hung up, nothing more must be sent to it.
  if (phase_ == Phase::awaiting_reply) {
    const auto result = target_->read(resources_.buffer);
    if (result.status == net::IoResult::moved) {
      dialer_.confirm();
      finish(std::span(resources_.buffer).first(result.bytes));
      return;
    }
    if (result.status != net::IoResult::blocked) enter(Phase::hung_up);
  }
  read_client();
  if (phase_ == Phase::dialling) {
    // The client has failed, so stop retrying. A dial under way may still deliver what it sent before its reset.
    if (client_->error()) dialer_.stop_holding();
  } else if (phase_ != Phase::awaiting_reply && !client_->error()) {
    after_hang_up();
  } else if (!client_->error() && (hello_.state() == Hello::complete || (hello_.undecided() && !client_ended_))) {
    send_received();
  } else {
    if (hello_.state() == Hello::not_tls) dialer_.confirm();  // without a TLS hello, connecting is proof enough
    finish();
  }
}

void Connecting::read_client() {
  while (!client_ended_ && (hello_.undecided() || hello_.state() == Hello::complete)) {
    const auto result = client_->read(std::span(resources_.buffer).first(kReadSize));
    if (result.status == net::IoResult::blocked) break;
    const auto bytes = std::span(resources_.buffer).first(result.bytes);
    client_ended_ = bytes.empty();
    hello_.scan(bytes);
    received_.insert(received_.end(), bytes.begin(), bytes.end());
    record_activity();
    grace_.stop();
  }
  if (hello_.state() == Hello::not_tls) client_->reset_on_close(true);
}

void Connecting::send_received() {
  const bool sound = !target_->error();
  while (sent_ < received_.size()) {
    const auto result = target_->write(std::span(received_).subspan(sent_));
    if (result.status == net::IoResult::blocked) return;
    if (result.status == net::IoResult::failed) break;
    sent_ += result.bytes;
  }
  if (client_ended_ && !client_->error()) target_->shutdown_write();
  if (sound && target_->error()) target_->yield();  // to read what the target sent before it failed
}

void Connecting::after_hang_up() {
  const bool has_hello = hello_.state() == Hello::complete || hello_.state() == Hello::followed;
  const bool refused = net::connect_state(*target_) == ConnectState::refused;
  if ((has_hello || refused) && may_replay()) {
    const std::string reason(refused ? target_->failure_reason() : "it accepts, and closes without a byte");
    drop_target();
    dialer_.redial(reason);
  } else if (!hello_.undecided() || client_ended_) {
    finish();
  } else if (phase_ == Phase::hang_up_passed_on) {
    pass_on_hang_up();
  } else if (!grace_.running()) {
    grace_.start(hello_.state() == Hello::silent ? kGraceForFirstByte : kGraceForRestOfHello);
  }
}

// Passes the target's hang-up to the client. A FIN may be only a half-close, so it is forwarded without starting to
// relay: whether this client may be reset depends on what it sends next.
void Connecting::pass_on_hang_up() {
  enter(Phase::hang_up_passed_on);
  if (target_->error()) {
    finish();
  } else {
    client_->shutdown_write();
  }
}

void Connecting::finish(std::span<const char> from_target) {
  pump::Transfer::Sockets sockets{.client = std::move(client_), .target = std::move(target_)};
  drop_target(Phase::inactive);
  owner_.on_connected({.sockets = std::move(sockets),
                       .chosen = dialer_.chosen(),
                       .already_sent = sent_,
                       .from_client = std::span(received_).subspan(sent_),
                       .from_target = from_target});
}

}  // namespace towline::stream
