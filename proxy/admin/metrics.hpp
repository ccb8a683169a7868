#pragma once

#include "proxy/admin/snapshot.hpp"

namespace towline::admin {

// Renders the snapshot in Prometheus's text format. Label values come from the configuration and the agent registry,
// never from a client.
std::string metrics_text(const Snapshot& snapshot);

}  // namespace towline::admin
