#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "proxy/event/timer.hpp"
#include "proxy/event/work.hpp"
#include "proxy/net/network.hpp"

namespace towline::target {

// This host's addresses, kept fresh off the loop, and where the relay listens on them.
class LocalAddresses {
 public:
  explicit LocalAddresses(event::Loop& loop);

  // Returns those that it had.
  std::set<Endpoint> set_listeners(std::set<Endpoint> own) { return std::exchange(listeners_, std::move(own)); }
  // Those of a gateway on this host, whose routes lead here too. They replace the ones that `agent` gave before.
  void set_gateway_listeners(const void* agent, std::set<Endpoint> listeners);
  // A client came in at `address`, so it is ours even if no list says so yet. This ends a loop after one lap.
  void record_reached_at(const IpAddress& address);

  // Whether dialling `to` would reach one of the relay's own listeners.
  [[nodiscard]] bool is_own_listener(const Endpoint& to) const;
  [[nodiscard]] bool on_link(const IpAddress& peer) const;
  // The addresses by which other hosts can reach a socket bound to `bound`.
  [[nodiscard]] std::vector<IpAddress> reachable_at(const IpAddress& bound) const;

 private:
  [[nodiscard]] bool owns(const IpAddress& address) const;
  void refresh();

  std::vector<net::Interface> interfaces_;
  std::vector<IpAddress> unlisted_;
  std::set<Endpoint> listeners_;
  std::map<const void*, std::set<Endpoint>> gateway_listeners_;
  event::Work work_;
  event::Timer timer_;
};

}  // namespace towline::target
