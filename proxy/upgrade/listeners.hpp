#pragma once

#include "proxy/route/listener_registry.hpp"
#include "proxy/upgrade/handover.hpp"

namespace towline::upgrade {

// The listeners of one port or range on one address, which the next program will open.
struct WantedListeners {
  route::ListenerRegistry::Request first;
  std::uint16_t count = 1;
};

// Whether the next program will be able to open these, given that it inherits those that are open.
Result<void> try_listeners(route::ListenerRegistry& registry, const std::vector<WantedListeners>& wanted);
void save_listeners(const route::ListenerRegistry& registry, Handover& handover);
void inherit_listeners(route::ListenerRegistry& registry, Inheritance& inheritance);

}  // namespace towline::upgrade
