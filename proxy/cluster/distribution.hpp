#pragma once

#include <string>
#include <vector>

#include "proxy/cluster/ports.hpp"
#include "tls/certificate.hpp"

namespace towline::cluster {

enum class Distribution : std::uint8_t { unknown, k0s, kubeadm, k3s, microk8s, rke2, talos, kind };

// Identifies the distribution by the API's certificate and its gitVersion, which is empty if unknown. kind is reported
// as kubeadm, whose certificate it has.
Distribution recognise_distribution(const tls::Certificate& certificate, std::string_view version);
std::string distribution_name(Distribution distribution);
Distribution distribution_called(std::string_view name);

// The ports that the distribution needs besides the API's.
std::vector<ControllerPort> further_ports(Distribution distribution);

// Whether `other` comes from the same CA as the API's certificate; nullopt if that cannot be told. Equal issuer names
// prove nothing, since all clusters of a distribution give their CA the same name. `authority` is the cluster's CA in
// PEM, or empty.
std::optional<bool> has_same_authority(const tls::Certificate& api, const tls::Certificate& other,
                                       const std::string& authority);

}  // namespace towline::cluster
