#pragma once

#include "proxy/cluster/doctor/api.hpp"

namespace towline::cluster {

// Checks the addresses to which the cluster sends workers and pods. Without credentials, that is cluster-info alone,
// where it is public. It blocks.
std::vector<Check> check_advertised(const Api& api, const Deadline& deadline);

// Returns why a worker that dials `address` would not reach this cluster; empty if it would. It blocks.
std::string try_advertised_address(const Api& api, const config::HostPort& address, const Deadline& deadline);

}  // namespace towline::cluster
