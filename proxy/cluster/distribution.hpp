#pragma once

#include <string>

#include "config/ip.hpp"
#include "tls/certificate.hpp"

namespace towline::cluster {

enum class Distribution : std::uint8_t { unknown, k0s, kubeadm, k3s, microk8s };

// `version` is the API's gitVersion, if it tells that to strangers.
Distribution recognise_distribution(const tls::Certificate& certificate, std::string_view version);
std::string distribution_name(Distribution distribution);
Distribution distribution_called(std::string_view name);

// The fixes, as a Check has them. No command holds text from the network but host names that are well formed.
struct Remedies {
  [[nodiscard]] std::string certificate_names(const tls::Certificate& certificate) const;
  [[nodiscard]] std::string certificate_dates() const;
  [[nodiscard]] std::string cluster_info() const;
  [[nodiscard]] std::string kube_proxy() const;
  [[nodiscard]] std::string endpoints(std::uint16_t own_port) const;

  Distribution distribution = Distribution::unknown;
  std::string host;      // as the user gave it
  config::Endpoint api;  // where the API answers from here
};

}  // namespace towline::cluster
