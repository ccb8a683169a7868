#pragma once

#include <optional>

#include "proxy/cluster/distribution.hpp"
#include "proxy/cluster/ports.hpp"
#include "proxy/cluster/report.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::cluster {

constexpr std::size_t kMostExaminedPorts = 16;

struct Examination {
  std::string host;
  std::vector<Port> ports;
  bool default_ports = false;
  Distribution expected = Distribution::unknown;  // for one that does not show what it is
  std::optional<kube::Kubeconfig> kubeconfig;
  Uses wanted;                 // none means all
  bool on_relay_host = false;  // which reaches addresses that no worker does
};

// It blocks, for under 10 s.
Report examine(const Examination& examination);

}  // namespace towline::cluster
