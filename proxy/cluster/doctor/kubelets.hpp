#pragma once

#include "proxy/cluster/doctor/api.hpp"

// Checks of the path from the API server to the kubelets, which `kubectl logs` and `exec` use. All of these functions
// block, and need credentials.
namespace towline::cluster {

constexpr const char* kKubeletsCheck = "logs and exec";

struct KonnectivityAgents {
  bool absent = false;                   // the cluster is known to have none
  std::optional<config::HostPort> dial;  // where they look for the konnectivity server
};

KonnectivityAgents find_konnectivity_agents(const Api& api, const Deadline& deadline);

// Whether the cluster's nodes are kind's containers.
bool runs_in_kind(const Api& api, const Deadline& deadline);

// Asks some nodes' kubelets for their health, through the API server.
Check check_kubelets(const Api& api, const KonnectivityAgents& agents, const Deadline& deadline);

}  // namespace towline::cluster
