#include "proxy/route/table.hpp"

#include <algorithm>

namespace towline::route {
namespace {

constexpr std::chrono::seconds kPatienceForNames{1};

Problem loop_problem(const config::Route& route, const config::Target& target, const config::PortMap& map) {
  const auto port = target.port_for(map);
  return {
      .what = fmt::format("{}{}target {} leads back to this relay, which would listen there itself", target.origin,
                          target.origin.empty() ? "" : ": ", target.text(map)),
      .fix = fmt::format("Name the controller's own address, listen on another address with {}, or on another "
                         "port with {} {}:{}.",
                         route.spell("bind"), route.spell("ports"), port < 50000 ? port + 10000 : port - 10000, port)};
}

}  // namespace

Table::Table(io::Loop& loop, const config::Config& config) : loop_(loop), this_host_(loop) {
  std::map<std::string, target::Target*> by_label;
  for (const auto& route : config.routes) {
    for (const auto& map : route.ports) {
      for (const auto& bind : route.binds) this_host_.add_listener({.address = bind.address, .port = map.listen});
      std::vector<target::Target*> members;
      for (const auto& spec : route.targets) {
        auto& host = hosts_.try_emplace(spec.host, loop, spec.host).first->second;
        auto*& shared = by_label[spec.text(map)];
        if (shared == nullptr) {
          shared = &targets_.emplace_back(loop, host, spec.text(map), spec.port_for(map), route.default_ports);
        }
        if (std::ranges::count(members, shared) == 0) members.push_back(shared);
      }
      ports_.emplace_back(loop, this_host_, route, map, std::move(members));
    }
  }
}

void Table::await_names() {
  const auto deadline = loop_.now() + kPatienceForNames;
  io::Timer tick(loop_, [this] { loop_.stop(); });
  while (loop_.now() < deadline && std::ranges::any_of(hosts_, [](const auto& h) { return h.second.looking(); })) {
    tick.start(Duration{1});
    loop_.run();
  }
}

Result<void> Table::check() {
  await_names();
  for (const auto& port : ports_) {
    for (const auto& spec : port.route().targets) {
      for (const auto& address : hosts_.at(spec.host).addresses()) {
        if (!this_host_.leads_back({.address = address, .port = spec.port_for(port.map())})) continue;
        return std::unexpected(loop_problem(port.route(), spec, port.map()));
      }
    }
  }
  return {};
}

}  // namespace towline::route
