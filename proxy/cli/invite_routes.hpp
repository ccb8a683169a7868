#pragma once

#include <string>

#include "proxy/tunnel/enrolment/agent_registry.hpp"

namespace towline::cli {

// Which routes will lead to an agent that has just been invited.
struct InvitedRoutes {
  std::string text;
  bool may_be_none = false;  // it is outside the cluster, and no running gateway has a route that names it
};

// Asks the gateway, if it runs. That blocks.
InvitedRoutes describe_routes(const tunnel::Invitation& invitation);

}  // namespace towline::cli
