#pragma once

#include <set>

#include "proxy/kube/kubeconfig.hpp"
#include "proxy/route/shared_state.hpp"

namespace towline::route {

constexpr std::chrono::seconds kResolveTimeout{1};

// Runs the loop for that long at most. A reload may replace the RouteTable meanwhile.
void await_names(event::Loop& loop, const std::function<bool()>& resolving);

// The routes of one Config as live objects. It binds nothing, and dials nothing but name servers.
class RouteTable {
 public:
  // `kubeconfig` matters only to `kube:` targets.
  RouteTable(SharedState& shared, config::Config config, const kube::Kubeconfig& kubeconfig);

  [[nodiscard]] bool resolving() const;
  // The names that have no address, and why.
  [[nodiscard]] std::vector<std::string> unresolved() const;
  // Refuses what this platform cannot do, and a target that is known to lead back here.
  Result<void> check();
  // Looks for pods and for WSL guests, which can start those. `on_fatal` gets the reason, now or later, if a new
  // guest can never be reached.
  void start_searches(const std::function<void(const Problem&)>& on_fatal);

  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const std::vector<discovery::Resolver*>& guests() const { return guests_; }
  [[nodiscard]] const std::vector<std::shared_ptr<RoutePort>>& ports() const { return ports_; }
  [[nodiscard]] std::set<Endpoint> listeners() const;
  // Of the agent that comes `ordinal` among the Config's; null if that does not offer it.
  [[nodiscard]] std::shared_ptr<RoutePort> offered(std::size_t ordinal, std::uint16_t port) const;

 private:
  std::shared_ptr<discovery::Resolver> host_of(const config::TargetConfig& spec, const kube::Kubeconfig& kubeconfig);
  PortTarget make_target(const config::RouteConfig& route, const config::PortMap& map, const config::TargetConfig& spec,
                         const kube::Kubeconfig& kubeconfig);
  [[nodiscard]] Result<void> check_loops() const;

  SharedState& shared_;
  config::Config config_;
  std::map<std::string, std::shared_ptr<discovery::Resolver>> hosts_;  // by TargetSpec::name()
  std::vector<discovery::Resolver*> guests_;
  std::vector<discovery::Resolver*> searches_;  // guests and Services
  std::vector<std::shared_ptr<RoutePort>> ports_;
  std::vector<std::map<std::uint16_t, std::shared_ptr<RoutePort>>> offers_;
};

}  // namespace towline::route
