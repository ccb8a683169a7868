#include "proxy/route/route_table.hpp"

#include <algorithm>
#include <iterator>

#include "config/parsers.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/os/scheduling.hpp"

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
                               "port with {} {}:{}{}.",
                               route.option_name("bind"), route.option_name("ports"), other_port, port, map.suffix())
                 : fmt::format("Port {} is one of the exposed ports. Name the controller's own address, or listen on "
                               "another address with {}.",
                               port, route.option_name("bind"))};
}

// The `listen` label of a port's counters.
std::string listen_name(const config::RouteConfig& route, const config::PortMap& map, const Ingress& ingress) {
  const auto* tunnel = std::get_if<ingress::Tunnel>(&ingress);
  const auto host = tunnel != nullptr ? fmt::format("tunnel{}", tunnel->agent + 1) : route.binds.front().address.text();
  return host_and_port(host, map.listen) + map.suffix();
}

// Whether a client that reached `old` might now reach `port`, by the same address and name.
bool has_place_of(const RoutePort& port, const RoutePort& old) {
  const auto& now = port.route();
  const auto& before = old.route();
  const auto overlap = [](const config::Bind& a, const config::Bind& b) {
    return config::covers(a.address, b.address) || config::covers(b.address, a.address);
  };
  return port.map().overlaps(old.map()) &&
         std::ranges::find_first_of(now.binds, before.binds, overlap) != now.binds.end() &&
         (now.sni == before.sni || std::ranges::find_first_of(now.sni, before.sni) != now.sni.end());
}

}  // namespace

RouteTable::RouteTable(SharedState& shared, std::shared_ptr<const config::Config> config,
                       const kube::Kubeconfig& kubeconfig)
    : shared_(shared), config_(std::move(config)), resolve_timeout_(shared.loop, [this] {
        on_answer_.cancel();
        shared_.loop.defer(on_answer_);
      }) {
  shared.providers.sweep();
  shared.targets.sweep();
  shared.checks.sweep();
  shared.counters.sweep();
  std::size_t agents = 0;
  for (const auto& route : config_->routes) {
    // Copies the route, so that a stream that outlives this table keeps only its route in memory, not the whole Config.
    const auto copy = std::make_shared<const config::RouteConfig>(route);
    const auto tunnel = route.agent ? std::optional<Ingress>(ingress::Tunnel{.agent = agents++}) : std::nullopt;
    for (const auto& map : route.ports)
      ports_.push_back(make_port(route, copy, map, tunnel.value_or(listener_for(map)), kubeconfig));
  }
  for (const auto& [name, resolver] : resolvers_) {
    if (resolver->is_guest()) guests_.push_back(resolver);
  }
}

std::shared_ptr<RoutePort> RouteTable::make_port(const config::RouteConfig& route,
                                                 std::shared_ptr<const config::RouteConfig> copy,
                                                 const config::PortMap& map, Ingress ingress,
                                                 const kube::Kubeconfig& kubeconfig) {
  std::vector<PortTarget> targets;
  std::vector<discovery::Resolver*> guests;
  for (const auto& spec : route.targets) {
    auto [provider, resolver, host] = shared_.providers.get(
        spec.spec,
        {.config = *config_, .kubeconfig = kubeconfig, .route = route, .ports = map.moved_to(spec.port_for(map))});
    if (resolver != nullptr) {
      resolved_.push_back({.resolver = resolver, .route = &route, .target = &spec, .map = map});
      if (resolvers_.emplace(config::name_of(spec.spec), resolver).second && host != nullptr) hosts_.push_back(host);
      if (resolver->is_guest()) guests.push_back(resolver);
    }
    auto made = make_target(route, map, spec, std::move(provider));
    if (std::ranges::count(targets, made.target, &PortTarget::target) == 0) targets.push_back(std::move(made));
  }
  // Routes that share a port need different labels.
  const auto& name = route.name.empty() && !route.sni.empty() ? route.sni.front() : route.name;
  const SharedState::CountersKey labels{.route = name, .listen = listen_name(route, map, ingress)};
  auto counters = shared_.counters.get(labels, [&] {
    auto made = std::make_shared<Counters>();
    made->route = labels.route;
    made->listen = labels.listen;
    return made;
  });
  return std::make_shared<RoutePort>(shared_.loop, shared_.local_addresses, std::move(copy), map, ingress,
                                     std::move(targets), std::move(guests), std::move(counters));
}

PortTarget RouteTable::make_target(const config::RouteConfig& route, const config::PortMap& map,
                                   const config::TargetConfig& spec, std::shared_ptr<target::Provider> provider) {
  const SharedState::TargetKey key{.provider = provider.get(),
                                   .label = spec.text(map),
                                   .health = route.health_for(map),
                                   .proxy_protocol = route.proxy_protocol,
                                   .default_port = route.default_ports};
  PortTarget made;
  made.target = shared_.targets.get(key, [&] {
    return std::make_shared<target::Target>(shared_.loop, std::move(provider),
                                            target::Target::Options{.label = key.label,
                                                                    .port = spec.port_for(map),
                                                                    .optional = key.default_port,
                                                                    .proxy_protocol = key.proxy_protocol,
                                                                    .draining = &shared_.draining});
  });
  if (key.health.kind == config::HealthConfig::Kind::off) return made;
  made.check = shared_.checks.get({.target = made.target.get(), .interval = route.health_interval}, [&] {
    return std::make_shared<target::HealthCheck>(
        shared_.loop, made.target, shared_.local_addresses,
        target::HealthCheck::Options{
            .health = key.health, .interval = route.health_interval, .server = key.provider->server_name()},
        [&shared = shared_](const target::CheckFailure& failure) {
          if (shared.on_check_failure) shared.on_check_failure(failure);
        });
  });
  return made;
}

void RouteTable::call_when_resolved(event::Task done) {
  on_resolved_ = std::move(done);
  resolve_timeout_.start(kResolveTimeout);
  shared_.loop.defer(on_answer_);
}

void RouteTable::await_answers() {
  for (const auto& [name, resolver] : resolvers_) {
    if (!resolver->awaits_first_answer() || !resolve_timeout_.running()) continue;
    resolver->call_at_answer(on_answer_);
    return;
  }
  resolve_timeout_.stop();
  std::exchange(on_resolved_, nullptr)();
}

bool RouteTable::has_target(const std::string& label) const {
  return std::ranges::any_of(ports_, [&](const auto& port) {
    return std::ranges::count(port->balancer().targets(), label, &target::Target::label) > 0;
  });
}

bool RouteTable::has_searches() const {
  return std::ranges::any_of(resolvers_, [](const auto& entry) { return entry.second->is_search(); });
}

std::vector<std::string> RouteTable::unresolved() const {
  std::vector<std::string> found;
  for (const auto& [name, resolver] : resolvers_) {
    if (resolver->addresses().empty() && !resolver->is_search())
      found.push_back(fmt::format("{} has no address yet: {}", name, resolver->last_error()));
  }
  return found;
}

target::LocalAddresses::Listeners RouteTable::listeners() const {
  target::LocalAddresses::Listeners all;
  for (const auto& port : ports_) {
    for (const auto number : port->map().each()) {
      for (const auto& bind : port->route().binds)
        all.insert({.port = number, .udp = port->map().is_udp(), .address = bind.address});
    }
  }
  return all;
}

std::shared_ptr<RoutePort> RouteTable::offered(std::size_t ordinal, std::uint16_t port, bool udp) const {
  const auto found = std::ranges::find_if(ports_, [&](const auto& each) {
    const auto* tunnel = std::get_if<ingress::Tunnel>(&each->key().ingress);
    return tunnel != nullptr && tunnel->agent == ordinal && each->map().contains(port, udp);
  });
  return found == ports_.end() ? nullptr : (*found)->for_port(port);
}

std::shared_ptr<RoutePort> RouteTable::successor_of(const PortKey& old) const {
  const auto claim = [&](const auto& port) { return port->key().claim_to(old); };
  const auto best = std::ranges::max_element(ports_, {}, claim);
  return best == ports_.end() || claim(*best) == 0 ? nullptr : (*best)->for_port(old.map.listen);
}

RoutePorts RouteTable::heirs_of(const RoutePort& old) const {
  RoutePorts in_place;
  if (old.is_tunnel()) return in_place;
  std::ranges::copy_if(ports_, std::back_inserter(in_place),
                       [&](const auto& port) { return has_place_of(*port, old); });
  // If the route was split, the part that kept its targets is the one that counts.
  RoutePorts with_target;
  std::ranges::copy_if(in_place.empty() ? ports_ : in_place, std::back_inserter(with_target), [&](const auto& port) {
    return !port->is_tunnel() && port->key().shares_target_with(old.key());
  });
  return with_target.empty() ? in_place : with_target;
}

Result<void> RouteTable::check() {
  if (auto possible = check_platform(); !possible) return possible;
  auto in_use = shared_.local_addresses.set_listeners(listeners());
  auto result = check_loops();
  shared_.local_addresses.set_listeners(std::move(in_use));
  return result;
}

Result<void> RouteTable::check_platform() const {
  if (config_->keep_awake && !os::can_keep_awake())
    return problem("only Windows can be kept awake", "Leave that setting out, and run towline under systemd-inhibit.");
  for (const auto& route : config_->routes) {
    if (route.reuse_port && !net::Listener::can_share_ports()) {
      return problem(located(route.origin, route.option_name("reuse_port") + " is not possible on Windows"),
                     "Leave it out, and give each process its own ports or address.");
    }
  }
  for (const auto& each : resolved_) {
    if (const auto possible = each.resolver->check_platform(); !possible)
      return problem(located(each.target->origin, possible.error().what), possible.error().fix);
  }
  return {};
}

Result<void> RouteTable::check_loops() const {
  for (const auto& [resolver, route, spec, map] : resolved_) {
    if (resolver->is_search()) continue;
    for (const auto& address : resolver->addresses()) {
      for (const auto port : map.each()) {
        if (shared_.local_addresses.is_own_listener({.address = address, .port = spec->port_for(map.only(port))},
                                                    map.is_udp()))
          return std::unexpected(loop_problem(*route, *spec, map.only(port)));
      }
    }
  }
  return {};
}

void RouteTable::start_searches(const std::function<void(const Problem&)>& on_fatal) {
  for (const auto& [name, resolver] : resolvers_) {
    if (resolver->is_search()) resolver->start(on_fatal);
  }
}

}  // namespace towline::route
