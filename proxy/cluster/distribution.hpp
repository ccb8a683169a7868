#pragma once

#include <string>
#include <vector>

#include "proxy/cluster/ports.hpp"
#include "tls/certificate.hpp"

namespace towline::cluster {

enum class Distribution : std::uint8_t { unknown, k0s, kubeadm, k3s, microk8s, rke2, talos, kind };

// `version` is the API's gitVersion, if it has told that. kind counts as kubeadm, whose certificate it has.
Distribution recognise_distribution(const tls::Certificate& certificate, std::string_view version);
std::string distribution_name(Distribution distribution);
Distribution distribution_called(std::string_view name);

// Those that it needs beside the API's.
std::vector<ControllerPort> further_ports(Distribution distribution);

// Whether `other` comes from the CA of the API's certificate. Names do not tell, since all clusters of a distribution
// call their CA alike. `authority` is the cluster's CA in PEM, or empty. Nothing if there is no telling.
std::optional<bool> has_same_authority(const tls::Certificate& api, const tls::Certificate& other,
                                       const std::string& authority);

}  // namespace towline::cluster
