#pragma once

#include "proxy/kube/kubeconfig.hpp"

namespace towline::cluster {

// Whether the cluster's kube-proxy runs in IPVS mode, in which every node takes each Service's external IPs for its
// own. A problem says why that is not known. It blocks.
Result<bool> uses_ipvs(const kube::Kubeconfig& kubeconfig);

}  // namespace towline::cluster
