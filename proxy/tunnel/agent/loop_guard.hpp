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

  void on_welcome(const Welcome& welcome);
  // A Welcome lists a limited number of listeners, and none for UDP. This adds the address that a client has dialled,
  // so that a loop through an unlisted listener stops on its first pass.
  void add_dialled(const Endpoint& dialled, bool udp);
  // Call it when the agent goes online or offline. The guard applies only while it is online: otherwise the gateway
  // sends no streams, and another program may have taken its ports.
  void update();

 private:
  target::LocalAddresses& local_;
  const SessionDriver& agent_;
  tls::Digest network_ = tls::sha256(net::network_identity());
  std::optional<target::LocalAddresses::Listeners> listeners_;  // unset if the gateway is on another network stack
};

}  // namespace towline::tunnel
