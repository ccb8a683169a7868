#pragma once

#include "proxy/cluster/doctor/api.hpp"

namespace towline::cluster {

// Checks the address at which each node takes pod traffic from the others, by whether that answers from this host.
// Returns nothing unless there are several nodes, and their CNI is known. It blocks, and needs credentials.
std::optional<Check> check_pod_network(const Api& api, const Deadline& deadline);

}  // namespace towline::cluster
