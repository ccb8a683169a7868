#include "proxy/tunnel/agent/loop_guard.hpp"

namespace towline::tunnel {

void LoopGuard::on_welcome(const Welcome& welcome) {
  listeners_.reset();
  if (net::NetworkMarker::exists(tls::to_hex(tls::view(welcome.marker))) || welcome.network == network_) {
    auto& listeners = listeners_.emplace();
    for (const auto& each : welcome.listeners) listeners.insert(net::ListenAddress::of(each, false));
  }
  update();
}

void LoopGuard::add_dialled(const Endpoint& dialled, bool udp) {
  if (listeners_ && dialled.port != 0 && listeners_->insert(net::ListenAddress::of(dialled, udp)).second) update();
}

void LoopGuard::update() {
  local_.set_gateway_listeners(this, listeners_ && agent_.online() ? *listeners_ : target::LocalAddresses::Listeners());
}

}  // namespace towline::tunnel
