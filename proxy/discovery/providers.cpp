#include "proxy/discovery/providers.hpp"

#include <fmt/core.h>

#include <utility>

namespace towline::discovery {

// A new kind of target does not compile until it has a provider_for() overload.
Provided Providers::get(const config::TargetSpec& spec, const Context& context) {
  return std::visit([&](const auto& kind) { return this->provider_for(kind, context); }, spec);
}

void Providers::sweep() {
  hosts_.sweep();
  searches_.sweep();
  agents_.sweep();
}

Provided Providers::provider_for(const config::HostTarget& spec, const Context& /*context*/) {
  const auto host = hosts_.get(spec.host, [&] { return std::make_shared<HostResolver>(loop_, spec.host); });
  return {.provider = host, .resolver = host.get(), .host = host.get()};
}

Provided Providers::provider_for(const config::AgentTarget& spec, const Context& context) {
  const auto& route = context.route;
  const Key key{spec,
                fmt::format("{} {} {}", std::to_underlying(route.encrypt), route.resume.count(), context.ports.text())};
  return {.provider = agents_.get(key, [&] { return std::shared_ptr(make_for_agent_(spec, route, context.ports)); })};
}

}  // namespace towline::discovery
