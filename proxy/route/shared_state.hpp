#pragma once

#include <functional>
#include <map>

#include "proxy/route/route_port.hpp"

namespace towline::route {

// Finds an object by its key for as long as anything holds it.
template <class T>
class Shelf {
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

// What one Table shares with the next, so that a reload forgets no address, health or count.
struct Commons {
  // Makes the source of an `agent` target, for one port of one route.
  using Agents =
      std::function<std::unique_ptr<target::Source>(const config::Route&, const config::Target&, std::uint16_t)>;

  Commons(io::Loop& owner, Agents make_agents) : loop(owner), agents(std::move(make_agents)), this_host(owner) {}

  io::Loop& loop;
  Agents agents;
  target::ThisHost this_host;
  std::function<void(const target::Fall&)> on_fall;
  Shelf<target::Host> hosts;
  Shelf<target::Target> targets;
  Shelf<target::HealthCheck> checks;
  Shelf<Counters> counters;
};

}  // namespace towline::route
