#pragma once

#include "config/config.hpp"
#include "proxy/io/throttle.hpp"
#include "proxy/target/host.hpp"
#include "proxy/target/pool.hpp"

namespace towline::route {

// One exposed port of one route: who may use it, and where it leads.
class Port {
 public:
  Port(io::Loop& loop, const target::ThisHost& this_host, const config::Route& route, const config::PortMap& map,
       std::vector<target::Target*> targets, std::vector<target::Host*> guests);

  [[nodiscard]] const config::Route& route() const { return route_; }
  [[nodiscard]] const config::PortMap& map() const { return map_; }
  target::Pool& pool() { return pool_; }

  // Logs a refusal.
  bool admit(const config::IpAddress& peer);
  void note_unserved(const config::Endpoint& peer);

 private:
  const target::ThisHost& this_host_;
  const config::Route& route_;
  const config::PortMap& map_;
  target::Pool pool_;
  std::vector<target::Host*> guests_;  // always admitted: their pods reach the API through the relay
  log::Throttle refusal_log_;
  log::Throttle unserved_log_;
};

}  // namespace towline::route
