#include "proxy/route/route_table.hpp"

#include <algorithm>

#include "proxy/discovery/kube_resolver.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/discovery/wsl_resolver.hpp"
#include "proxy/net/listener.hpp"

namespace towline::route {
namespace {

Problem loop_problem(const config::RouteConfig& route, const config::TargetConfig& target, const config::PortMap& map) {
  const auto port = target.port_for(map);
  const auto other_port = port < 50000 ? port + 10000 : port - 10000;
  return {
      .what = located(target.origin, fmt::format("target {} leads back to this relay, which would listen there itself",
                                                 target.text(map))),
      .fix = port == map.listen
                 ? fmt::format("Name the controller's own address, listen on another address with {}, or on another "
                               "port with {} {}:{}.",
                               route.option_name("bind"), route.option_name("ports"), other_port, port)
                 : fmt::format("Port {} is one of the exposed ports. Name the controller's own address, or listen on "
                               "another address with {}.",
                               port, route.option_name("bind"))};
}

Result<void> check_platform(const config::RouteConfig& route) {
  if (route.reuse_port && !net::Listener::can_share_ports()) {
    return problem(located(route.origin, route.option_name("reuse_port") + " is not possible on Windows"),
                   "Leave it out, and give each process its own ports or address.");
  }
  const auto guest = std::ranges::find(route.targets, config::TargetConfig::Kind::wsl, &config::TargetConfig::kind);
  const auto supported = guest == route.targets.end() ? Result<void>() : discovery::wsl::check_platform();
  if (!supported) return problem(located(guest->origin, supported.error().what), supported.error().fix);
  return {};
}

// `agents` counts this route, if it is one.
std::string listen_name(const config::RouteConfig& route, const config::PortMap& map, std::size_t agents) {
  return host_and_port(route.agent ? fmt::format("tunnel{}", agents) : route.binds.front().address.text(), map.listen);
}

}  // namespace

RouteTable::RouteTable(SharedState& shared, config::Config config, const kube::Kubeconfig& kubeconfig)
    : shared_(shared), config_(std::move(config)) {
  shared.hosts.sweep();
  shared.targets.sweep();
  shared.checks.sweep();
  shared.counters.sweep();
  for (const auto& route : config_.routes) {
    const auto kept = std::make_shared<const config::RouteConfig>(route);
    if (route.agent) offers_.emplace_back();
    for (const auto& map : route.ports) {
      std::vector<PortTarget> targets;
      std::vector<discovery::Resolver*> guests;
      for (const auto& spec : route.targets) {
        auto each = make_target(route, map, spec, kubeconfig);
        if (spec.kind == config::TargetConfig::Kind::wsl) guests.push_back(hosts_.at(spec.name()).get());
        if (std::ranges::count(targets, each.target, &PortTarget::target) == 0) targets.push_back(std::move(each));
      }
      const auto listen = listen_name(route, map, offers_.size());
      auto counters = shared.counters.get(fmt::format("{} {}", listen, route.name), [&] {
        auto made = std::make_shared<Counters>();
        made->route = route.name;
        made->listen = listen;
        return made;
      });
      ports_.push_back(std::make_shared<RoutePort>(shared.loop, shared.local_addresses, kept, map, std::move(targets),
                                                   std::move(guests), std::move(counters)));
      if (route.agent) offers_.back()[map.listen] = ports_.back();
    }
  }
}

PortTarget RouteTable::make_target(const config::RouteConfig& route, const config::PortMap& map,
                                   const config::TargetConfig& spec, const kube::Kubeconfig& kubeconfig) {
  const bool tunnelled = spec.kind == config::TargetConfig::Kind::agent;
  const auto host = tunnelled ? nullptr : host_of(spec, kubeconfig);
  const auto health = route.health_for(map);
  // Routes share a target when they agree on all of this.
  auto key = fmt::format("{} {} {} {} {}", spec.text(map), static_cast<const void*>(host.get()), health.text(),
                         route.proxy_protocol, route.default_ports);
  if (tunnelled) key += fmt::format(" {} {}", static_cast<int>(route.encrypt), route.resume.count());
  PortTarget each{.target = nullptr, .check = nullptr, .kind = spec.kind};
  each.target = shared_.targets.get(key, [&] {
    std::shared_ptr<target::Provider> provider = host;
    if (tunnelled) provider = shared_.agents(route, spec, spec.port_for(map));
    return std::make_shared<target::Target>(shared_.loop, std::move(provider),
                                            target::Target::Options{.label = spec.text(map),
                                                                    .port = spec.port_for(map),
                                                                    .optional = route.default_ports,
                                                                    .proxy_protocol = route.proxy_protocol});
  });
  if (health.kind == config::HealthConfig::Kind::off) return each;
  each.check = shared_.checks.get(fmt::format("{} {}", key, route.health_interval.count()), [&] {
    return std::make_shared<target::HealthCheck>(
        shared_.loop, each.target, shared_.local_addresses,
        target::HealthCheck::Options{.health = health,
                                     .interval = route.health_interval,
                                     .server = spec.kind == config::TargetConfig::Kind::host ? spec.host : "localhost"},
        [&shared = shared_](const target::CheckFailure& failure) {
          if (shared.on_check_failure) shared.on_check_failure(failure);
        });
  });
  return each;
}

std::shared_ptr<discovery::Resolver> RouteTable::host_of(const config::TargetConfig& spec,
                                                         const kube::Kubeconfig& kubeconfig) {
  auto& host = hosts_[spec.name()];
  if (host) return host;
  auto& loop = shared_.loop;
  if (spec.kind == config::TargetConfig::Kind::wsl) {
    host = shared_.hosts.get(fmt::format("{} {}", spec.name(), config_.wsl_keepalive), [&] {
      return std::make_shared<discovery::WslResolver>(loop, spec, config_.wsl_keepalive);
    });
    guests_.push_back(host.get());
    searches_.push_back(host.get());
  } else if (spec.kind == config::TargetConfig::Kind::kube) {
    host = shared_.hosts.get(fmt::format("{} {} {}", spec.name(), config_.kube.direct, kubeconfig.summary()), [&] {
      return std::make_shared<discovery::KubeResolver>(loop, spec, config_.kube, kubeconfig);
    });
    searches_.push_back(host.get());
  } else {
    host = shared_.hosts.get(spec.name(), [&] { return std::make_shared<discovery::Resolver>(loop, spec.host); });
    host->start([](const Problem& /*never*/) {});
  }
  return host;
}

bool RouteTable::resolving() const {
  return std::ranges::any_of(hosts_, [](const auto& entry) { return entry.second->awaits_first_answer(); });
}

void await_names(event::Loop& loop, const std::function<bool()>& resolving) {
  const auto deadline = loop.now() + kResolveTimeout;
  event::Timer tick(loop, [&loop] { loop.stop(); });
  while (loop.now() < deadline && resolving()) {
    tick.start(Duration{1});
    loop.run();
  }
}

std::vector<std::string> RouteTable::unresolved() const {
  std::vector<std::string> found;
  for (const auto& [name, host] : hosts_) {
    if (host->addresses().empty() && std::ranges::count(searches_, host.get()) == 0)
      found.push_back(fmt::format("{} has no address yet: {}", name, host->last_error()));
  }
  return found;
}

std::set<Endpoint> RouteTable::listeners() const {
  std::set<Endpoint> all;
  for (const auto& port : ports_) {
    for (const auto& bind : port->route().binds) all.insert({.address = bind.address, .port = port->map().listen});
  }
  return all;
}

std::shared_ptr<RoutePort> RouteTable::offered(std::size_t ordinal, std::uint16_t port) const {
  const auto found = offers_.at(ordinal).find(port);
  return found == offers_.at(ordinal).end() ? nullptr : found->second;
}

Result<void> RouteTable::check() {
  for (const auto& route : config_.routes) {
    if (auto possible = check_platform(route); !possible) return possible;
  }
  auto in_use = shared_.local_addresses.set_listeners(listeners());
  auto result = check_loops();
  shared_.local_addresses.set_listeners(std::move(in_use));
  return result;
}

Result<void> RouteTable::check_loops() const {
  for (const auto& port : ports_) {
    for (const auto& spec : port->route().targets) {
      if (spec.kind != config::TargetConfig::Kind::host) continue;
      for (const auto& address : hosts_.at(spec.name())->addresses()) {
        if (shared_.local_addresses.is_own_listener({.address = address, .port = spec.port_for(port->map())}))
          return std::unexpected(loop_problem(port->route(), spec, port->map()));
      }
    }
  }
  return {};
}

void RouteTable::start_searches(const std::function<void(const Problem&)>& on_fatal) {
  for (auto* host : searches_) host->start(on_fatal);
}

}  // namespace towline::route
