#include "proxy/stream/stream.hpp"

#include "proxy/net/remote_connect.hpp"

namespace towline::route {

Stream::Stream(Callbacks& owner, StreamId id, std::shared_ptr<RoutePort> port, net::Listener::Client client,
               Permit permit)
    : owner_(owner),
      id_(id),
      port_(std::move(port)),
      permit_(std::move(permit)),
      peer_(client.peer),
      accepted_at_(owner.resources().loop.now()),
      client_(std::move(client.socket)) {}

void Stream::start(const target::ClientInfo& client_info, std::string_view received) {
  client_address_ = client_info.peer.port != 0 ? client_info.peer : peer_;
  make_connecting(client_info);
  connecting_->start(received);
}

void Stream::make_connecting(const target::ClientInfo& client_info) {
  Connecting::Callbacks& self = *this;
  connecting_ = std::make_unique<Connecting>(owner_.resources(), *client_, hello_, *port_, client_info, self);
}

void Stream::make_pump() {
  pump::Transfer::Callbacks& self = *this;
  pump_ = std::make_unique<pump::Transfer>(owner_.resources(), *client_, *target_, port_->route().idle_timeout, self);
}

std::optional<std::size_t> Stream::prepare_to_save() {
  if (!pump_) return connecting_->buffered();
  if (!pump_->leave_pipes()) return std::nullopt;
  return pump_->upstream().waiting() + pump_->downstream().waiting();
}

bool Stream::save(SavedStream& saved, std::vector<net::SavedSocket>& sockets) const {
  const auto* target = connecting_ ? connecting_->target() : target_.get();
  saved.id = id_;
  saved.peer = peer_;
  saved.client_address = client_address_;
  saved.accepted_at = accepted_at_;
  saved.hello = hello_;
  saved.client = client_->id();
  saved.sent_while_connecting = sent_while_connecting_;
  if (connecting_) saved.connecting = connecting_->save(sockets);
  if (pump_) saved.pump = pump_->save();
  const bool client_carried = client_->save(sockets);
  if (target == nullptr) return client_carried;
  saved.target = target->id();
  saved.chosen = chosen()->save();
  return target->save(sockets) && client_carried;
}

bool Stream::restore(const SavedStream& saved, net::RestoredSockets& sockets) {
  client_address_ = saved.client_address;
  accepted_at_ = saved.accepted_at;
  hello_ = saved.hello;
  sent_while_connecting_ = saved.sent_while_connecting;
  auto target = sockets.take(saved.target);
  if (target) on_target(*target);
  const bool carried = sockets.has_had(saved.client) && (!target || sockets.has_had(saved.target));
  const auto chosen = port_->balancer().find(saved.chosen);
  if (saved.connecting) {
    make_connecting(saved.connecting->dialer.client_info);
    connecting_->restore(*saved.connecting, std::move(target), chosen, sockets);
  } else {
    chosen_ = chosen;
    target_ = std::move(target);
    make_pump();
    pump_->restore(saved.pump);
  }
  return carried;
}

Stream::State Stream::state() const {
  static constexpr Duration kStalledAfter = std::chrono::seconds(1);
  if (!pump_) return connecting_->held() ? State::held : State::connecting;
  const auto& up = pump_->upstream();
  const auto& down = pump_->downstream();
  if (pump_->resetting()) return State::resetting;
  if (up.waiting() + down.waiting() > 0 && owner_.resources().loop.now() - last_progress() >= kStalledAfter)
    return State::stalled;
  return up.state() == down.state() ? State::open : State::half_closed;
}

void Stream::stop_holding() {
  stopping_ = true;
  if (connecting_) connecting_->stop_holding();
}

// An agent keeps its connection to the target while it delivers the last bytes, and that must count against the client.
void Stream::on_target(net::Socket& target) {
  if (auto* remote = target.remote_connect()) remote->keep_until_closed(permit_);
}

void Stream::on_connected(Connecting::Connected connected) {
  owner_.resources().loop.deferred_delete(std::move(connecting_));
  target_ = std::move(connected.target);
  chosen_ = std::move(connected.chosen);
  sent_while_connecting_ = connected.already_sent;
  make_pump();
  pump_->start(connected.from_client, connected.from_target);
}

void Stream::on_connect_failed(Connecting::Failure failure) {
  switch (failure) {
    case Connecting::Failure::no_target:
      if (!stopping_) port_->record_unserved(peer_);
      close("no target answered");
      break;
    case Connecting::Failure::client_left:
      close("client left while held");
      break;
    case Connecting::Failure::idle:
      close("idle timeout");
      break;
  }
}

void Stream::on_transfer_done(pump::CloseReason outcome) {
  switch (outcome) {
    case pump::CloseReason::clean:
      close("clean", true);
      break;
    case pump::CloseReason::client_failed:
      close(fmt::format("client: {}", client_->error().text()));
      break;
    case pump::CloseReason::target_failed:
      close(fmt::format("target: {}", target_->error().text()));
      break;
    case pump::CloseReason::idle:
      close("idle timeout");
      break;
    case pump::CloseReason::no_memory:
      close("out of memory");
      break;
  }
}

Traffic Stream::traffic() const {
  if (!pump_) return {};
  return {.to_target = sent_while_connecting_ + pump_->upstream().written(),
          .to_client = pump_->downstream().written(),
          .spliced = pump_->upstream().spliced() + pump_->downstream().spliced()};
}

void Stream::close(std::string_view how, bool clean) {
  if (connecting_) connecting_->cancel();
  if (pump_) pump_->stop();
  const auto total = traffic();
  auto& counters = port_->counters();
  counters.traffic += total;
  auto& failures = pump_ ? counters.aborted : counters.unserved;
  ++(clean ? counters.clean : failures);
  if (log::enabled(log::Level::debug)) {
    log::debug(R"(stream peer={} port={} target={} to_target={} to_client={} spliced={} ms={} end="{}")", peer_.text(),
               port_->map().listen, chosen_.target != nullptr ? chosen_.text() : "none", total.to_target,
               total.to_client, total.spliced, (owner_.resources().loop.now() - accepted_at_).count(), how);
  }
  if (target_) target_->reset_on_close(!clean);
  target_.reset();
  // A client that has received nothing gets a lingering close. An agent resets instead and leaves that choice to the
  // gateway, since bytes from the client may still be in the tunnel.
  if (!clean && total.to_client == 0 && !port_->route().agent) {
    owner_.lingering().add(std::move(client_), hello_);
  } else {
    client_->reset_on_close(!clean);
    client_.reset();
  }
  permit_.reset();
  owner_.on_stream_closed(*this, total);
}

}  // namespace towline::route
