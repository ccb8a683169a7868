#pragma once

#include <functional>

#include "config/config.hpp"
#include "proxy/base/weak_cache.hpp"
#include "proxy/discovery/resolver.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::discovery {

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

  std::shared_ptr<target::Provider> get(const config::TargetSpec& spec, const Context& context);
  void sweep() { cache_.sweep(); }

 private:
  // A target, and the settings that its provider depends on. Each kind fills in only its own.
  struct Key {
    auto operator<=>(const Key&) const = default;

    config::TargetSpec spec;
    bool wsl_keepalive = false;
    bool kube_direct = false;
    std::string kubeconfig{};  // NOLINT(readability-redundant-member-init): so that other kinds may leave it out
    config::Encryption encrypt = config::Encryption::never;
    Duration resume{0};
    std::string ports{};  // NOLINT(readability-redundant-member-init): as above
  };

  std::shared_ptr<target::Provider> provider_for(const config::HostTarget& spec, const Context& context);
  std::shared_ptr<target::Provider> provider_for(const config::WslTarget& spec, const Context& context);
  std::shared_ptr<target::Provider> provider_for(const config::AgentTarget& spec, const Context& context);
  std::shared_ptr<target::Provider> provider_for(const config::KubeTarget& spec, const Context& context);

  event::Loop& loop_;
  MakeForAgent make_for_agent_;
  WeakCache<Key, target::Provider> cache_;
};

}  // namespace towline::discovery
