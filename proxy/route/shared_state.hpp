#pragma once

#include <functional>
#include <map>

#include "proxy/route/route_port.hpp"

namespace towline::route {

// Finds an object by its key for as long as anything holds it.
template <class T>
class WeakCache {
 public:
  template <class Make>
  std::shared_ptr<T> get(const std::string& key, const Make& make) {
    auto& weak = items_[key];
    auto item = weak.lock();
    if (!item) weak = item = make();
    return item;
  }

  void sweep() {
    std::erase_if(items_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  std::map<std::string, std::weak_ptr<T>> items_;
};

// What one RouteTable shares with the next, so that a reload forgets no address, health or count.
struct SharedState {
  // Makes the source of an `agent` target, for one port of one route.
  using Agents = std::function<std::unique_ptr<target::Provider>(const config::RouteConfig&,
                                                                 const config::TargetConfig&, std::uint16_t)>;

  SharedState(event::Loop& owner, Agents make_agents)
      : loop(owner), agents(std::move(make_agents)), local_addresses(owner) {}

  event::Loop& loop;
  Agents agents;
  target::LocalAddresses local_addresses;
  std::function<void(const target::CheckFailure&)> on_check_failure;
  WeakCache<discovery::Resolver> hosts;
  WeakCache<target::Target> targets;
  WeakCache<target::HealthCheck> checks;
  WeakCache<Counters> counters;
};

}  // namespace towline::route
