#pragma once

#include "proxy/admin/snapshot.hpp"

namespace towline::admin {

// In Prometheus's text format. Label values come from the configuration and the roster, never from a client.
std::string metrics_text(const Snapshot& snapshot);

}  // namespace towline::admin
