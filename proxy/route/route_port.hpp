#pragma once

#include "config/config.hpp"
#include "proxy/discovery/resolver.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/route/counters.hpp"
#include "proxy/target/health_check.hpp"
#include "proxy/target/load_balancer.hpp"

namespace towline::route {

struct PortTarget {
  std::shared_ptr<target::Target> target;
  std::shared_ptr<target::HealthCheck> check;  // null if it has none
};

// One exposed port of one route: who may use it, and its targets. Open streams keep it, and all that it needs, alive.
class RoutePort {
 public:
  RoutePort(event::Loop& loop, const target::LocalAddresses& local_addresses,
            std::shared_ptr<const config::RouteConfig> route, const config::PortMap& map,
            std::vector<PortTarget> targets, std::vector<discovery::Resolver*> guests,
            std::shared_ptr<Counters> counters);

  [[nodiscard]] const config::RouteConfig& route() const { return *route_; }
  [[nodiscard]] const config::PortMap& map() const { return map_; }
  target::LoadBalancer& balancer() { return balancer_; }

  [[nodiscard]] const std::vector<PortTarget>& targets() const { return targets_; }
  [[nodiscard]] Counters& counters() const { return *counters_; }

  // Whether the route allows `peer`. A refusal is counted and logged.
  bool admit(const IpAddress& peer);
  void record_unserved(const Endpoint& peer);

 private:
  const target::LocalAddresses& local_addresses_;
  std::shared_ptr<const config::RouteConfig> route_;
  config::PortMap map_;
  std::vector<PortTarget> targets_;
  std::shared_ptr<Counters> counters_;
  target::LoadBalancer balancer_;
  std::vector<discovery::Resolver*> guests_;  // always admitted: their pods reach the API through the relay
  log::Throttle refusal_log_;
  log::Throttle unserved_log_;
};

}  // namespace towline::route
