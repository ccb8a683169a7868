#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>

#include "config/config.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/route/port.hpp"

namespace towline::route {

// The routes of a Config as live objects. It binds nothing. The Config must outlive it.
class Table {
 public:
  // Makes the source of an `agent` target, for one port of one route.
  using Agents =
      std::function<std::unique_ptr<target::Source>(const config::Route&, const config::Target&, std::uint16_t)>;

  // `kubeconfig` matters only to `kube:` targets.
  Table(io::Loop& loop, const config::Config& config, const Agents& agents, kube::Kubeconfig kubeconfig);

  // Refuses what this platform cannot do. Then runs the loop until names have resolved, for a second at most, and
  // refuses a target that leads back here. It starts nothing.
  Result<void> check();
  // Looks for pods and for WSL guests, which can start those, and waits as check() does. `on_hopeless` gets the reason,
  // now or later, if a guest can never be reached.
  void start_searches(const std::function<void(const Problem&)>& on_hopeless);

  [[nodiscard]] const std::vector<target::Host*>& guests() const { return guests_; }
  std::list<Port>& ports() { return ports_; }
  // Those that this host dials itself.
  std::list<target::Target>& targets() { return targets_; }
  target::ThisHost& this_host() { return this_host_; }

 private:
  target::Host& host_of(const config::Target& spec);
  void await_names();

  io::Loop& loop_;
  const config::Config& config_;
  kube::Kubeconfig kubeconfig_;
  target::ThisHost this_host_;
  std::map<std::string, std::unique_ptr<target::Host>> hosts_;  // by TargetSpec::name()
  std::vector<target::Host*> guests_;
  std::vector<target::Host*> searches_;  // guests and Services
  std::vector<std::unique_ptr<target::Source>> agents_;
  std::list<target::Target> agent_targets_;
  std::list<target::Target> targets_;
  std::list<Port> ports_;
};

}  // namespace towline::route
