#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/route/port_key.hpp"
#include "proxy/upgrade/listeners.hpp"

namespace towline::upgrade {

// What the next program of an upgrade will have, by its own account. What it does not tell counts as unchanged.
struct Successor {
  // The fingerprints of the keys in each state file that it will use, by the file's name.
  using Keys = std::map<std::string, std::vector<std::string>>;

  std::vector<WantedListeners> listeners;
  std::optional<std::vector<route::PortKey>> ports;
  std::optional<Keys> keys;
};

// A line for each stream and UDP flow of `handover` that would not go on in `successor`, with the reason.
std::vector<std::string> streams_cut(const Handover& handover, const Successor& successor);

}  // namespace towline::upgrade
