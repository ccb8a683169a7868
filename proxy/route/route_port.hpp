#pragma once

#include "config/config.hpp"
#include "proxy/discovery/resolver.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/route/counters.hpp"
#include "proxy/target/health_check.hpp"
#include "proxy/target/load_balancer.hpp"

namespace towline::route {

struct Member {
  std::shared_ptr<target::Target> target;
  std::shared_ptr<target::HealthCheck> check;  // null if it has none
  config::Target::Kind kind = config::Target::Kind::host;
};

// One exposed port of one route: who may use it, and where it leads. Its streams keep it, and all that it needs, alive.
class Port {
 public:
  Port(io::Loop& loop, const target::ThisHost& this_host, std::shared_ptr<const config::Route> route,
       const config::PortMap& map, std::vector<Member> members, std::vector<target::Host*> guests,
       std::shared_ptr<Counters> counters);

  [[nodiscard]] const config::Route& route() const { return *route_; }
  [[nodiscard]] const config::PortMap& map() const { return map_; }
  target::Pool& pool() { return pool_; }

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  [[nodiscard]] Counters& counters() const { return *counters_; }

  // Logs a refusal.
  bool admit(const config::IpAddress& peer);
  void note_unserved(const config::Endpoint& peer);

 private:
  const target::ThisHost& this_host_;
  std::shared_ptr<const config::Route> route_;
  config::PortMap map_;
  std::vector<Member> members_;
  std::shared_ptr<Counters> counters_;
  target::Pool pool_;
  std::vector<target::Host*> guests_;  // always admitted: their pods reach the API through the relay
  log::Throttle refusal_log_;
  log::Throttle unserved_log_;
};

}  // namespace towline::route
