#pragma once

#include "proxy/cluster/distribution.hpp"
#include "proxy/cluster/probe.hpp"
#include "proxy/cluster/report.hpp"
#include "proxy/kube/credentials.hpp"

namespace towline::cluster {

// An API server that answers from here.
struct Api {
  Remedies remedies;
  tls::Certificate certificate;
  std::optional<kube::Kubeconfig> kubeconfig;
  bool on_relay_host = false;
};

// Checks the kubeconfig's CA and credentials, and the addresses to which the cluster sends workers and pods.
// Without a kubeconfig, that is cluster-info alone, where it is public. It blocks.
std::vector<Check> check_advertised(const Api& api, const Deadline& deadline);

}  // namespace towline::cluster
