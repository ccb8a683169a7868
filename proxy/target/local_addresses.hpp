#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/net/listen_address.hpp"
#include "proxy/net/network.hpp"

namespace towline::target {

// This host's addresses, refreshed off the loop, and the endpoints that the relay listens on.
class LocalAddresses {
 public:
  using Listeners = std::set<net::ListenAddress>;

  explicit LocalAddresses(event::Loop& loop);

  // Replaces the relay's own listeners, and returns the previous set.
  Listeners set_listeners(Listeners own) { return std::exchange(listeners_, std::move(own)); }
  // Records the listeners of a gateway on this host, since dialling them would loop back here too. They replace the set
  // that `agent` gave before.
  void set_gateway_listeners(const void* agent, Listeners listeners);
  // Records `address` as local because a client connected to it, even if no interface lists it yet. A relay loop
  // through that address thus ends after one pass.
  void record_reached_at(const IpAddress& address);

  // Whether dialling `to` would reach one of the relay's own listeners.
  [[nodiscard]] bool is_own_listener(const Endpoint& to, bool udp = false) const;
  [[nodiscard]] bool owns(const IpAddress& address) const;
  [[nodiscard]] bool on_link(const IpAddress& peer) const;
  // The addresses by which other hosts can reach a socket bound to `bound`.
  [[nodiscard]] std::vector<IpAddress> reachable_at(const IpAddress& bound) const;

 private:
  void refresh();

  std::vector<net::Interface> interfaces_;
  std::vector<IpAddress> unlisted_;
  Listeners listeners_;
  std::map<const void*, Listeners> gateway_listeners_;
  event::Work work_;
  event::Timer timer_;
};

}  // namespace towline::target
