#pragma once

#include <functional>

#include "proxy/base/weak_cache.hpp"
#include "proxy/discovery/providers.hpp"
#include "proxy/route/route_port.hpp"

namespace towline::route {

// What one RouteTable shares with the next, so that a reload forgets no address, health or count. Two routes, or two
// tables, get the same object if they have the same key for it.
struct SharedState {
  struct TargetKey {
    auto operator<=>(const TargetKey&) const = default;

    const target::Provider* provider = nullptr;
    std::string label;  // has its ports and their protocol
    config::HealthConfig health;
    bool proxy_protocol = false;
    bool default_port = false;
  };

  struct CheckKey {
    auto operator<=>(const CheckKey&) const = default;

    const target::Target* target = nullptr;
    Duration interval{0};
  };

  // The two labels of a port's metrics.
  struct CountersKey {
    auto operator<=>(const CountersKey&) const = default;

    std::string route;
    std::string listen;
  };

  SharedState(event::Loop& owner, discovery::Providers::MakeForAgent make_for_agent)
      : loop(owner), local_addresses(owner), providers(owner, std::move(make_for_agent)) {}

  event::Loop& loop;
  target::LocalAddresses local_addresses;
  std::function<void(const target::CheckFailure&)> on_check_failure;
  std::set<std::string> draining;  // the labels of the targets that take no new streams
  discovery::Providers providers;
  WeakCache<TargetKey, target::Target> targets;
  WeakCache<CheckKey, target::HealthCheck> checks;
  WeakCache<CountersKey, Counters> counters;
};

}  // namespace towline::route
