#include "proxy/route/table.hpp"

#include <algorithm>

#include "proxy/io/listener.hpp"
#include "proxy/target/kube_service.hpp"
#include "proxy/target/wsl_guest.hpp"
#include "proxy/target/wsl_platform.hpp"

namespace towline::route {
namespace {

constexpr std::chrono::seconds kPatienceForNames{1};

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

}  // namespace

Table::Table(io::Loop& loop, const config::Config& config, const Agents& agents, kube::Kubeconfig kubeconfig)
    : loop_(loop), config_(config), kubeconfig_(std::move(kubeconfig)), this_host_(loop) {
  std::map<std::string, target::Target*> by_label;
  for (const auto& route : config.routes) {
    for (const auto& map : route.ports) {
      for (const auto& bind : route.binds) this_host_.add_listener({.address = bind.address, .port = map.listen});
      std::vector<target::Target*> members;
      std::vector<target::Host*> guests;
      for (const auto& spec : route.targets) {
        if (spec.kind == config::Target::Kind::agent) {
          auto& source = *agents_.emplace_back(agents(route, spec, spec.port_for(map)));
          members.push_back(
              &agent_targets_.emplace_back(loop, source, spec.text(map), spec.port_for(map), route.default_ports));
          continue;
        }
        auto& host = host_of(spec);
        if (spec.kind == config::Target::Kind::wsl) guests.push_back(&host);
        auto*& shared = by_label[spec.text(map)];
        if (shared == nullptr) {
          shared = &targets_.emplace_back(loop, host, spec.text(map), spec.port_for(map), route.default_ports);
        }
        if (std::ranges::count(members, shared) == 0) members.push_back(shared);
      }
      ports_.emplace_back(loop, this_host_, route, map, std::move(members), std::move(guests));
    }
  }
}

target::Host& Table::host_of(const config::Target& spec) {
  auto& host = hosts_[spec.name()];
  if (host) return *host;
  if (spec.kind == config::Target::Kind::wsl) {
    host = std::make_unique<target::WslGuest>(loop_, spec, config_.wsl_keepalive);
    guests_.push_back(host.get());
    searches_.push_back(host.get());
  } else if (spec.kind == config::Target::Kind::kube) {
    host = std::make_unique<target::KubeService>(loop_, spec, config_.kube, kubeconfig_);
    searches_.push_back(host.get());
  } else {
    host = std::make_unique<target::Host>(loop_, spec.host);
    host->start([](const Problem& /*never*/) {});
  }
  return *host;
}

void Table::await_names() {
  const auto deadline = loop_.now() + kPatienceForNames;
  io::Timer tick(loop_, [this] { loop_.stop(); });
  while (loop_.now() < deadline && std::ranges::any_of(hosts_, [](const auto& h) { return h.second->looking(); })) {
    tick.start(Duration{1});
    loop_.run();
  }
}

Result<void> Table::check() {
  for (const auto& route : config_.routes) {
    if (auto possible = check_platform(route); !possible) return possible;
  }
  await_names();
  for (const auto& port : ports_) {
    for (const auto& spec : port.route().targets) {
      if (spec.kind == config::Target::Kind::agent) continue;
      for (const auto& address : host_of(spec).addresses()) {
        if (!this_host_.leads_back({.address = address, .port = spec.port_for(port.map())})) continue;
        return std::unexpected(loop_problem(port.route(), spec, port.map()));
      }
    }
  }
  return {};
}

void Table::start_searches(const std::function<void(const Problem&)>& on_hopeless) {
  for (auto* host : searches_) host->start(on_hopeless);
  if (!searches_.empty()) await_names();
}

}  // namespace towline::route
