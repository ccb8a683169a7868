#pragma once

#include <functional>

#include "config/config.hpp"
#include "proxy/base/weak_cache.hpp"
#include "proxy/discovery/host_resolver.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::discovery {

// A target's provider, and the same object as each more specific type that it has.
struct Provided {
  std::shared_ptr<target::Provider> provider;
  Resolver* resolver = nullptr;
  HostResolver* host = nullptr;
};

// Makes the Provider for each kind of target. Routes share one, also across reloads, if their settings for it agree.
class Providers {
 public:
  // Makes the Provider of an agent target. It is a callback because only the gateway, in a higher layer, knows agents.
  using MakeForAgent = std::function<std::unique_ptr<target::Provider>(
      const config::AgentTarget&, const config::RouteConfig&, const config::PortMap& ports)>;

  // The configuration, route and ports that a target belongs to.
  struct Context {
    const config::Config& config;
    const kube::Kubeconfig& kubeconfig;
    const config::RouteConfig& route;
    config::PortMap ports;  // the target's own
  };

  Providers(event::Loop& loop, MakeForAgent make_for_agent) : loop_(loop), make_for_agent_(std::move(make_for_agent)) {}

  Provided get(const config::TargetSpec& spec, const Context& context);
  void sweep();

 private:
  // A target, and as text the settings that its provider depends on.
  using Key = std::pair<config::TargetSpec, std::string>;

  // Those of searches are defined beside their resolvers.
  Provided provider_for(const config::HostTarget& spec, const Context& context);
  Provided provider_for(const config::WslTarget& spec, const Context& context);
  Provided provider_for(const config::AgentTarget& spec, const Context& context);
  Provided provider_for(const config::KubeTarget& spec, const Context& context);

  event::Loop& loop_;
  MakeForAgent make_for_agent_;
  WeakCache<std::string, HostResolver> hosts_;  // one look-up serves every port of a host
  WeakCache<Key, Resolver> searches_;
  WeakCache<Key, target::Provider> agents_;
};

}  // namespace towline::discovery
