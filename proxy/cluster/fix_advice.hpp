#pragma once

#include <string>

#include "proxy/base/ip.hpp"
#include "proxy/cluster/distribution.hpp"

namespace towline::cluster {

// Writes the text of Check::fix for the cluster's distribution. The only text from the network that gets into a command
// is well-formed host names. Commands that use an administrator's kubeconfig work in PowerShell too.
struct FixAdvice {
  [[nodiscard]] std::string certificate_names(const tls::Certificate& certificate) const;
  [[nodiscard]] std::string talos_certificate_names() const;
  [[nodiscard]] std::string certificate_dates() const;
  [[nodiscard]] std::string cluster_info() const;
  [[nodiscard]] std::string kube_proxy() const;
  [[nodiscard]] std::string endpoints(std::uint16_t own_port) const;
  // The advice for k0s, where one change fixes both the certificate and every advertised address.
  [[nodiscard]] std::string k0s() const;

  Distribution distribution = Distribution::unknown;
  std::string host;  // as the user gave it
  Endpoint api;      // where the API answers from here
};

}  // namespace towline::cluster
