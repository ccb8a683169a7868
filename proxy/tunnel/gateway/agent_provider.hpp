#pragma once

#include <map>

#include "proxy/target/provider.hpp"
#include "proxy/tunnel/gateway/remote_agent.hpp"

namespace towline::tunnel {

using RemoteAgents = std::map<std::string, std::unique_ptr<RemoteAgent>>;  // by name

// Makes a Provider whose destinations are the connected `agents` that `spec` leads to, and that offer any of `ports`.
std::unique_ptr<target::Provider> make_agent_provider(const RemoteAgents& agents, const config::AgentTarget& spec,
                                                      const config::RouteConfig& route, const config::PortMap& ports);

}  // namespace towline::tunnel
