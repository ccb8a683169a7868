#include "proxy/route/route_table.hpp"

#include <algorithm>

#include "proxy/discovery/kube_resolver.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/discovery/wsl_resolver.hpp"
#include "proxy/net/listener.hpp"

namespace towline::route {
namespace {

Problem loop_problem(const config::Route& route, const config::Target& target, const config::PortMap& map) {
  const auto port = target.port_for(map);
  const auto other_port = port < 50000 ? port + 10000 : port - 10000;
  return {
      .what = located(target.origin, fmt::format("target {} leads back to this relay, which would listen there itself",
                                                 target.text(map))),
      .fix = port == map.listen
                 ? fmt::format("Name the controller's own address, listen on another address with {}, or on another "
                               "port with {} {}:{}.",
                               route.spell("bind"), route.spell("ports"), other_port, port)
                 : fmt::format("Port {} is one of the exposed ports. Name the controller's own address, or listen on "
                               "another address with {}.",
                               port, route.spell("bind"))};
}

Result<void> check_platform(const config::Route& route) {
  if (route.reuse_port && !io::Listener::can_share_ports()) {
    return problem(located(route.origin, route.spell("reuse_port") + " is not possible on Windows"),
                   "Leave it out, and give each process its own ports or address.");
  }
  const auto guest = std::ranges::find(route.targets, config::Target::Kind::wsl, &config::Target::kind);
  const auto supported = guest == route.targets.end() ? Result<void>() : target::wsl::check_platform();
  if (!supported) return problem(located(guest->origin, supported.error().what), supported.error().fix);
  return {};
}

// `agents` counts this route, if it is one.
std::string listen_name(const config::Route& route, const config::PortMap& map, std::size_t agents) {
  return config::host_and_port(route.agent ? fmt::format("tunnel{}", agents) : route.binds.front().address.text(),
                               map.listen);
}

}  // namespace

Table::Table(Commons& commons, config::Config config, const kube::Kubeconfig& kubeconfig)
    : commons_(commons), config_(std::move(config)) {
  commons.hosts.sweep();
  commons.targets.sweep();
  commons.checks.sweep();
  commons.counters.sweep();
  for (const auto& route : config_.routes) {
    const auto kept = std::make_shared<const config::Route>(route);
    if (route.agent) offers_.emplace_back();
    for (const auto& map : route.ports) {
      std::vector<Member> members;
      std::vector<target::Host*> guests;
      for (const auto& spec : route.targets) {
        auto member = member_for(route, map, spec, kubeconfig);
        if (spec.kind == config::Target::Kind::wsl) guests.push_back(hosts_.at(spec.name()).get());
        if (std::ranges::count(members, member.target, &Member::target) == 0) members.push_back(std::move(member));
      }
      const auto listen = listen_name(route, map, offers_.size());
      auto counters = commons.counters.get(fmt::format("{} {}", listen, route.name), [&] {
        auto made = std::make_shared<Counters>();
        made->route = route.name;
        made->listen = listen;
        return made;
      });
      ports_.push_back(std::make_shared<Port>(commons.loop, commons.this_host, kept, map, std::move(members),
                                              std::move(guests), std::move(counters)));
      if (route.agent) offers_.back()[map.listen] = ports_.back();
    }
  }
}

Member Table::member_for(const config::Route& route, const config::PortMap& map, const config::Target& spec,
                         const kube::Kubeconfig& kubeconfig) {
  const bool tunnelled = spec.kind == config::Target::Kind::agent;
  const auto host = tunnelled ? nullptr : host_of(spec, kubeconfig);
  const auto health = route.health_for(map);
  // Routes share a target when they agree on all of this.
  auto key = fmt::format("{} {} {} {} {}", spec.text(map), static_cast<const void*>(host.get()), health.text(),
                         route.proxy_protocol, route.default_ports);
  if (tunnelled) key += fmt::format(" {} {}", static_cast<int>(route.encrypt), route.resume.count());
  Member member{.target = nullptr, .check = nullptr, .kind = spec.kind};
  member.target = commons_.targets.get(key, [&] {
    std::shared_ptr<target::Source> source = host;
    if (tunnelled) source = commons_.agents(route, spec, spec.port_for(map));
    return std::make_shared<target::Target>(commons_.loop, std::move(source),
                                            target::Target::Setting{.label = spec.text(map),
                                                                    .port = spec.port_for(map),
                                                                    .optional = route.default_ports,
                                                                    .announced = route.proxy_protocol});
  });
  if (health.kind == config::Health::Kind::off) return member;
  member.check = commons_.checks.get(fmt::format("{} {}", key, route.health_interval.count()), [&] {
    return std::make_shared<target::HealthCheck>(
        commons_.loop, member.target, commons_.this_host,
        target::HealthCheck::Setting{.health = health,
                                     .interval = route.health_interval,
                                     .server = spec.kind == config::Target::Kind::host ? spec.host : "localhost"},
        [&commons = commons_](const target::Fall& fall) {
          if (commons.on_fall) commons.on_fall(fall);
        });
  });
  return member;
}

std::shared_ptr<target::Host> Table::host_of(const config::Target& spec, const kube::Kubeconfig& kubeconfig) {
  auto& host = hosts_[spec.name()];
  if (host) return host;
  auto& loop = commons_.loop;
  if (spec.kind == config::Target::Kind::wsl) {
    host = commons_.hosts.get(fmt::format("{} {}", spec.name(), config_.wsl_keepalive),
                              [&] { return std::make_shared<target::WslGuest>(loop, spec, config_.wsl_keepalive); });
    guests_.push_back(host.get());
    searches_.push_back(host.get());
  } else if (spec.kind == config::Target::Kind::kube) {
    host = commons_.hosts.get(fmt::format("{} {} {}", spec.name(), config_.kube.direct, kubeconfig.summary()), [&] {
      return std::make_shared<target::KubeService>(loop, spec, config_.kube, kubeconfig);
    });
    searches_.push_back(host.get());
  } else {
    host = commons_.hosts.get(spec.name(), [&] { return std::make_shared<target::Host>(loop, spec.host); });
    host->start([](const Problem& /*never*/) {});
  }
  return host;
}

bool Table::looking() const {
  return std::ranges::any_of(hosts_, [](const auto& entry) { return entry.second->awaits_first_answer(); });
}

void await_names(io::Loop& loop, const std::function<bool()>& looking) {
  const auto deadline = loop.now() + kPatienceForNames;
  io::Timer tick(loop, [&loop] { loop.stop(); });
  while (loop.now() < deadline && looking()) {
    tick.start(Duration{1});
    loop.run();
  }
}

std::vector<std::string> Table::unresolved() const {
  std::vector<std::string> found;
  for (const auto& [name, host] : hosts_) {
    if (host->addresses().empty() && std::ranges::count(searches_, host.get()) == 0)
      found.push_back(fmt::format("{} has no address yet: {}", name, host->trouble()));
  }
  return found;
}

std::set<config::Endpoint> Table::listeners() const {
  std::set<config::Endpoint> all;
  for (const auto& port : ports_) {
    for (const auto& bind : port->route().binds) all.insert({.address = bind.address, .port = port->map().listen});
  }
  return all;
}

std::shared_ptr<Port> Table::offered(std::size_t ordinal, std::uint16_t port) const {
  const auto found = offers_.at(ordinal).find(port);
  return found == offers_.at(ordinal).end() ? nullptr : found->second;
}

Result<void> Table::check() {
  for (const auto& route : config_.routes) {
    if (auto possible = check_platform(route); !possible) return possible;
  }
  auto in_use = commons_.this_host.set_listeners(listeners());
  auto result = check_loops();
  commons_.this_host.set_listeners(std::move(in_use));
  return result;
}

Result<void> Table::check_loops() const {
  for (const auto& port : ports_) {
    for (const auto& spec : port->route().targets) {
      if (spec.kind != config::Target::Kind::host) continue;
      for (const auto& address : hosts_.at(spec.name())->addresses()) {
        if (commons_.this_host.leads_back({.address = address, .port = spec.port_for(port->map())}))
          return std::unexpected(loop_problem(port->route(), spec, port->map()));
      }
    }
  }
  return {};
}

void Table::start_searches(const std::function<void(const Problem&)>& on_hopeless) {
  for (auto* host : searches_) host->start(on_hopeless);
}

}  // namespace towline::route
