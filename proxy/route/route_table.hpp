#pragma once

#include "proxy/discovery/host_resolver.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/route/shared_state.hpp"

namespace towline::route {

constexpr std::chrono::seconds kResolveTimeout{1};

// The routes of one Config as live objects. It binds nothing, and dials nothing but name servers.
class RouteTable {
 public:
  // `kubeconfig` matters only to `kube:` targets.
  RouteTable(SharedState& shared, std::shared_ptr<const config::Config> config, const kube::Kubeconfig& kubeconfig);

  // Calls `done` once no first look-up is under way, or after kResolveTimeout, but never from within this call. `done`
  // may destroy the table.
  void call_when_resolved(event::Task done);
  // The names that have no address, and why.
  [[nodiscard]] std::vector<std::string> unresolved() const;
  // Fails if a setting is not possible on this platform, or if a target is known to lead back to this relay.
  Result<void> check();
  // Starts the searches for pods and WSL guests; a search can boot a guest. `on_fatal` gets the reason, now or later,
  // if a new guest can never be reached.
  void start_searches(const std::function<void(const Problem&)>& on_fatal);

  [[nodiscard]] const config::Config& config() const { return *config_; }
  [[nodiscard]] const std::shared_ptr<const config::Config>& shared_config() const { return config_; }
  [[nodiscard]] bool has_searches() const;
  [[nodiscard]] bool has_target(const std::string& label) const;
  [[nodiscard]] const std::vector<discovery::Resolver*>& guests() const { return guests_; }
  [[nodiscard]] const std::vector<discovery::HostResolver*>& hosts() const { return hosts_; }
  [[nodiscard]] const std::vector<std::shared_ptr<RoutePort>>& ports() const { return ports_; }
  [[nodiscard]] target::LocalAddresses::Listeners listeners() const;
  // The RoutePort for `port` on the Config's agent route number `ordinal` (from 0). Null if that route lacks the port.
  [[nodiscard]] std::shared_ptr<RoutePort> offered(std::size_t ordinal, std::uint16_t port, bool udp) const;
  // The port that goes on with the clients of `old`, a single port of an earlier table. Null if there is none.
  [[nodiscard]] std::shared_ptr<RoutePort> successor_of(const PortKey& old) const;
  // The ports whose `allow` now decides about the TCP clients of `old`, a port of an earlier table: those that have its
  // place, or if there is none, those that lead to its targets. Empty if its route is simply gone.
  [[nodiscard]] RoutePorts heirs_of(const RoutePort& old) const;

 private:
  // A target that has a Resolver, on one port.
  struct Resolved {
    discovery::Resolver* resolver;
    const config::RouteConfig* route;
    const config::TargetConfig* target;
    config::PortMap map;
  };

  std::shared_ptr<RoutePort> make_port(const config::RouteConfig& route,
                                       std::shared_ptr<const config::RouteConfig> copy, const config::PortMap& map,
                                       Ingress ingress, const kube::Kubeconfig& kubeconfig);
  PortTarget make_target(const config::RouteConfig& route, const config::PortMap& map, const config::TargetConfig& spec,
                         std::shared_ptr<target::Provider> provider);
  void await_answers();
  [[nodiscard]] Result<void> check_platform() const;
  [[nodiscard]] Result<void> check_loops() const;

  SharedState& shared_;
  std::shared_ptr<const config::Config> config_;
  std::vector<Resolved> resolved_;
  std::map<std::string, discovery::Resolver*> resolvers_;  // each once, by its target's name
  std::vector<discovery::Resolver*> guests_;
  std::vector<discovery::HostResolver*> hosts_;
  std::vector<std::shared_ptr<RoutePort>> ports_;
  event::Task on_resolved_;
  event::Timer resolve_timeout_;
  event::Call on_answer_ = event::Call::to<&RouteTable::await_answers>(this);
};

}  // namespace towline::route
