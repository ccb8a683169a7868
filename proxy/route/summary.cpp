#include "proxy/route/summary.hpp"

#include <fmt/core.h>

#include <set>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

constexpr std::size_t kMostAddressesShown = 8;

std::string reachability(const std::vector<config::IpAddress>& bound, const target::ThisHost& this_host) {
  std::vector<config::IpAddress> addresses;
  bool everywhere = false;
  for (const auto& address : bound) {
    const auto more = this_host.reachable_at(address);
    addresses.insert(addresses.end(), more.begin(), more.end());
    everywhere = everywhere || address.is_any();
  }
  if (addresses.empty())
    return everywhere ? "from this host only, until it has a network address" : "from this host only";
  if (addresses.size() <= kMostAddressesShown) return "at " + config::list_text(addresses);
  return fmt::format("at {} and {} more", config::list_text(std::span(addresses).first(kMostAddressesShown)),
                     addresses.size() - kMostAddressesShown);
}

}  // namespace

std::vector<std::string> summarise(const config::Route& route, const std::vector<config::IpAddress>& bound,
                                   const target::ThisHost& this_host) {
  std::vector<std::string> lines;
  for (const auto& map : route.ports) {
    if (route.agent) {
      lines.push_back(fmt::format("offers port {} -> {}", map.listen, route.targets_text(map)));
      continue;
    }
    std::vector<config::Endpoint> endpoints;
    endpoints.reserve(bound.size());
    for (const auto& address : bound) endpoints.push_back({.address = address, .port = map.listen});
    lines.push_back(fmt::format("{} -> {}", config::list_text(endpoints), route.targets_text(map)));
  }
  std::set<std::string> checks;
  for (const auto& map : route.ports) checks.insert(route.health_for(map).text());
  checks.erase("off");
  if (!checks.empty()) {
    lines.push_back(fmt::format("  checks {} every {}{}", config::join(std::vector(checks.begin(), checks.end())),
                                config::duration_text(route.health_interval),
                                route.reset_when_down ? "; resets the streams of a target that is down" : ""));
  }
  if (route.proxy_protocol) lines.emplace_back("  sends targets a PROXY protocol v2 header");
  if (route.agent) return lines;
  lines.push_back("  reachable " + reachability(bound, this_host));
  lines.push_back(fmt::format("  admits {}{}; see {}", route.allow.text(),
                              route.leads_to_wsl() && !route.allow.any ? ", and the WSL guest" : "",
                              route.spell("allow")));
  lines.push_back(fmt::format("  holds early clients for {}; {}{}", config::duration_text(route.hold),
                              route.idle_timeout == Duration{0}
                                  ? "no idle timeout"
                                  : "idle timeout " + config::duration_text(route.idle_timeout),
                              route.reuse_port ? "; shares its ports" : ""));
  if (route.leads_to_agent()) {
    lines.push_back(fmt::format("  encrypts {}; {}", config::encryption_meaning(route.encrypt),
                                route.resume == Duration{0}
                                    ? "does not resume streams"
                                    : "resumes streams within " + config::duration_text(route.resume)));
  }
  if (!route.name.empty()) lines.insert(lines.begin(), fmt::format("route {}:", route.name));
  return lines;
}

}  // namespace towline::route
