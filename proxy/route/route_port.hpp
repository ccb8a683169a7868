#pragma once

#include "config/config.hpp"
#include "proxy/discovery/resolver.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/route/counters.hpp"
#include "proxy/route/port_key.hpp"
#include "proxy/target/health_check.hpp"
#include "proxy/target/load_balancer.hpp"

namespace towline::route {

struct PortTarget {
  std::shared_ptr<target::Target> target;
  std::shared_ptr<target::HealthCheck> check;  // null if it has none
};

// One exposed port or range of one route: who may use it, and its targets. Open streams keep it, and all that it needs,
// alive.
class RoutePort : public std::enable_shared_from_this<RoutePort> {
 public:
  RoutePort(event::Loop& loop, const target::LocalAddresses& local_addresses,
            std::shared_ptr<const config::RouteConfig> route, const config::PortMap& map, Ingress ingress,
            std::vector<PortTarget> targets, std::vector<discovery::Resolver*> guests,
            std::shared_ptr<Counters> counters);

  [[nodiscard]] const config::RouteConfig& route() const { return *route_; }
  [[nodiscard]] const config::PortMap& map() const { return key_.map; }
  [[nodiscard]] const PortKey& key() const { return key_; }
  [[nodiscard]] bool is_tunnel() const { return key_.is_tunnel(); }
  [[nodiscard]] bool is_probed() const { return route_->probe && map().is_single_tcp(); }
  [[nodiscard]] bool holds_for_closed() const { return holds_for_closed_; }
  target::LoadBalancer& balancer() { return balancer_; }

  [[nodiscard]] const std::vector<PortTarget>& targets() const { return targets_; }
  [[nodiscard]] Counters& counters() const { return *counters_; }

  // What serves `port`, which must be one of map(): this, or for a range a RoutePort that is made at its first use.
  // That has the range's counters, and targets of its own, so that a closed port does not count against the others.
  std::shared_ptr<RoutePort> for_port(std::uint16_t port);
  // Whether the target with this index is up, on any port of a range.
  [[nodiscard]] bool is_up(std::size_t index) const;

  [[nodiscard]] bool allows(const IpAddress& peer) const;
  // The same, but a refusal is logged, and counted as `count` clients or datagrams.
  bool admit(const IpAddress& peer, std::size_t count = 1);
  void record_unserved(const Endpoint& peer);

 private:
  struct Logs {
    explicit Logs(event::Loop& loop) : refusal(loop), unserved(loop) {}

    log::Throttle refusal;
    log::Throttle unserved;
  };

  event::Loop& loop_;
  const target::LocalAddresses& local_addresses_;
  std::shared_ptr<const config::RouteConfig> route_;
  PortKey key_;
  bool holds_for_closed_;
  std::vector<PortTarget> targets_;
  std::shared_ptr<Counters> counters_;
  target::LoadBalancer balancer_;
  std::vector<discovery::Resolver*> guests_;  // always admitted: their pods reach the API through the relay
  std::shared_ptr<Logs> logs_;                // the ports of a range share them
  std::map<std::uint16_t, std::shared_ptr<RoutePort>> members_;
};

// The routes of one listener. There are several only if they differ in `sni`.
using RoutePorts = std::vector<std::shared_ptr<RoutePort>>;

// Whether there are ports, and none of them admits `peer`.
bool excludes(const RoutePorts& ports, const IpAddress& peer);

}  // namespace towline::route
