#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/route/listener_registry.hpp"
#include "proxy/upgrade/handover.hpp"

namespace towline::server {

// What the next program of an upgrade will have, by its own account. What it does not tell counts as unchanged.
struct Successor {
  struct Port {
    std::string route;  // with `listen`, the labels of its counters
    std::string listen;
    config::PortMap map;
    bool is_agents = false;
    std::vector<std::string> targets;  // their labels
  };
  // The fingerprints of the keys in each state file that it will use, by the file's name.
  using Keys = std::map<std::string, std::vector<std::string>>;

  std::vector<net::ListenerRegistry::Request> listeners;
  std::optional<std::vector<Port>> ports;
  std::optional<Keys> keys;
};

// A line for each stream and UDP flow of `handover` that would not go on in `successor`, with the reason.
std::vector<std::string> streams_cut(const Handover& handover, const Successor& successor);

}  // namespace towline::server
