#pragma once

#include "proxy/kube/kubeconfig.hpp"

namespace towline::cluster {

// Whether the cluster's kube-proxy runs in IPVS mode, in which every node claims each Service's external IPs as local
// addresses. Fails if the mode cannot be found out. It blocks.
Result<bool> uses_ipvs(const kube::Kubeconfig& kubeconfig);

}  // namespace towline::cluster
