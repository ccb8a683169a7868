#pragma once

#include <string>

#include "proxy/base/ip.hpp"
#include "proxy/cluster/distribution.hpp"

namespace towline::cluster {

// The fixes, as a Check has them. No command holds text from the network but host names that are well formed.
// Those for an administrator's kubeconfig work in PowerShell too.
struct FixAdvice {
  [[nodiscard]] std::string certificate_names(const tls::Certificate& certificate) const;
  [[nodiscard]] std::string talos_certificate_names() const;
  [[nodiscard]] std::string certificate_dates() const;
  [[nodiscard]] std::string cluster_info() const;
  [[nodiscard]] std::string kube_proxy() const;
  [[nodiscard]] std::string endpoints(std::uint16_t own_port) const;
  // One change mends all that k0s certifies and advertises.
  [[nodiscard]] std::string k0s() const;

  Distribution distribution = Distribution::unknown;
  std::string host;  // as the user gave it
  Endpoint api;      // where the API answers from here
};

}  // namespace towline::cluster
