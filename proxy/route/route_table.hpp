#pragma once

#include <set>

#include "proxy/kube/kubeconfig.hpp"
#include "proxy/route/shared_state.hpp"

namespace towline::route {

constexpr std::chrono::seconds kPatienceForNames{1};

// Runs the loop for that long at most. A reload may replace the Table meanwhile.
void await_names(io::Loop& loop, const std::function<bool()>& looking);

// The routes of one Config as live objects. It binds nothing, and dials nothing but name servers.
class Table {
 public:
  // `kubeconfig` matters only to `kube:` targets.
  Table(Commons& commons, config::Config config, const kube::Kubeconfig& kubeconfig);

  [[nodiscard]] bool looking() const;
  // The names that have no address, and why.
  [[nodiscard]] std::vector<std::string> unresolved() const;
  // Refuses what this platform cannot do, and a target that is known to lead back here.
  Result<void> check();
  // Looks for pods and for WSL guests, which can start those. `on_hopeless` gets the reason, now or later, if a new
  // guest can never be reached.
  void start_searches(const std::function<void(const Problem&)>& on_hopeless);

  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const std::vector<target::Host*>& guests() const { return guests_; }
  [[nodiscard]] const std::vector<std::shared_ptr<Port>>& ports() const { return ports_; }
  [[nodiscard]] std::set<config::Endpoint> listeners() const;
  // Of the agent that comes `ordinal` among the Config's; null if that does not offer it.
  [[nodiscard]] std::shared_ptr<Port> offered(std::size_t ordinal, std::uint16_t port) const;

 private:
  std::shared_ptr<target::Host> host_of(const config::Target& spec, const kube::Kubeconfig& kubeconfig);
  Member member_for(const config::Route& route, const config::PortMap& map, const config::Target& spec,
                    const kube::Kubeconfig& kubeconfig);
  [[nodiscard]] Result<void> check_loops() const;

  Commons& commons_;
  config::Config config_;
  std::map<std::string, std::shared_ptr<target::Host>> hosts_;  // by TargetSpec::name()
  std::vector<target::Host*> guests_;
  std::vector<target::Host*> searches_;  // guests and Services
  std::vector<std::shared_ptr<Port>> ports_;
  std::vector<std::map<std::uint16_t, std::shared_ptr<Port>>> offers_;
};

}  // namespace towline::route
