#include "proxy/discovery/providers.hpp"

#include "proxy/discovery/host_resolver.hpp"
#include "proxy/discovery/kube_resolver.hpp"
#include "proxy/discovery/wsl_resolver.hpp"

namespace towline::discovery {

// A new kind of target does not compile until it has a provider_for() overload.
std::shared_ptr<target::Provider> Providers::get(const config::TargetSpec& spec, const Context& context) {
  return std::visit([&](const auto& kind) { return this->provider_for(kind, context); }, spec);
}

std::shared_ptr<target::Provider> Providers::provider_for(const config::HostTarget& spec, const Context& /*context*/) {
  // One look-up serves every port of the host.
  return cache_.get({.spec = config::HostTarget{.host = spec.host, .port = std::nullopt}},
                    [&] { return std::make_shared<HostResolver>(loop_, spec.host); });
}

std::shared_ptr<target::Provider> Providers::provider_for(const config::WslTarget& spec, const Context& context) {
  const bool keepalive = context.config.wsl_keepalive;
  return cache_.get({.spec = spec, .wsl_keepalive = keepalive},
                    [&] { return std::make_shared<WslResolver>(loop_, spec, keepalive); });
}

std::shared_ptr<target::Provider> Providers::provider_for(const config::AgentTarget& spec, const Context& context) {
  const auto& route = context.route;
  return cache_.get({.spec = spec, .encrypt = route.encrypt, .resume = route.resume, .ports = context.ports.text()},
                    [&] { return std::shared_ptr(make_for_agent_(spec, route, context.ports)); });
}

std::shared_ptr<target::Provider> Providers::provider_for(const config::KubeTarget& spec, const Context& context) {
  const auto& options = context.config.kube;
  return cache_.get({.spec = spec, .kube_direct = options.direct, .kubeconfig = context.kubeconfig.summary()},
                    [&] { return std::make_shared<KubeResolver>(loop_, spec, options, context.kubeconfig); });
}

}  // namespace towline::discovery
