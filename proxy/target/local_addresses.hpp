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
class ThisHost {
 public:
  explicit ThisHost(io::Loop& loop);

  // Returns those that it had.
  std::set<config::Endpoint> set_listeners(std::set<config::Endpoint> own) {
    return std::exchange(listeners_, std::move(own));
  }
  // Those of a gateway on this host, whose routes lead here too. They replace the ones that `agent` gave before.
  void set_gateway_listeners(const void* agent, std::set<config::Endpoint> listeners);
  // A client came in at `address`, so it is ours even if no list says so yet. This ends a loop after one lap.
  void note_reached_at(const config::IpAddress& address);

  // Whether dialling `to` would reach one of the relay's own listeners.
  [[nodiscard]] bool leads_back(const config::Endpoint& to) const;
  [[nodiscard]] bool on_link(const config::IpAddress& peer) const;
  // The addresses by which other hosts can reach a socket bound to `bound`.
  [[nodiscard]] std::vector<config::IpAddress> reachable_at(const config::IpAddress& bound) const;

 private:
  [[nodiscard]] bool owns(const config::IpAddress& address) const;
  void refresh();

  std::vector<io::Interface> interfaces_;
  std::vector<config::IpAddress> unlisted_;
  std::set<config::Endpoint> listeners_;
  std::map<const void*, std::set<config::Endpoint>> gateway_listeners_;
  io::Job job_;
  io::Timer timer_;
};

}  // namespace towline::target
