#pragma once

#include "proxy/admin/instances.hpp"
#include "proxy/relay/relay.hpp"

namespace towline::admin {

// Stops or resumes new streams to the targets that `wanted` names: a label as `status` shows it, or a host alone.
Result<Done> drain_target(const relay::Relay& relay, const std::string& wanted, bool undo);

}  // namespace towline::admin
