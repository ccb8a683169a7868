#pragma once

#include "proxy/net/network.hpp"
#include "proxy/target/local_addresses.hpp"
#include "proxy/tunnel/protocol/session_driver.hpp"

namespace towline::tunnel {

// Keeps an agent's relay from dialling the listeners of a gateway on the same network stack, since that would loop.
class LoopGuard {
 public:
  LoopGuard(target::LocalAddresses& local, const SessionDriver& agent) : local_(local), agent_(agent) {}
  LoopGuard(const LoopGuard&) = delete;
  LoopGuard& operator=(const LoopGuard&) = delete;
  ~LoopGuard() { local_.set_gateway_listeners(this, {}); }

  void on_welcome(const Welcome& welcome) {
    listeners_.reset();
    if (net::NetworkMarker::exists(tls::to_hex(tls::view(welcome.marker))) || welcome.network == network_) {
      auto& listeners = listeners_.emplace();
      for (const auto& each : welcome.listeners) listeners.insert(net::ListenAddress::of(each, false));
    }
    update();
  }

  // A Welcome lists a limited number of listeners, and none for UDP. This adds the address that a client has dialled,
  // so that a loop through an unlisted listener stops on its first pass.
  void add_dialled(const Endpoint& dialled, bool udp) {
    if (listeners_ && dialled.port != 0 && listeners_->insert(net::ListenAddress::of(dialled, udp)).second) update();
  }

  // Call it when the agent goes online or offline. The guard applies only while it is online: otherwise the gateway
  // sends no streams, and another program may have taken its ports.
  void update() { local_.set_gateway_listeners(this, listeners_ && agent_.online() ? *listeners_ : Listeners()); }

 private:
  using Listeners = target::LocalAddresses::Listeners;

  target::LocalAddresses& local_;
  const SessionDriver& agent_;
  tls::Digest network_ = tls::sha256(net::network_identity());
  std::optional<Listeners> listeners_;  // unset if the gateway is on another network stack
};

}  // namespace towline::tunnel
