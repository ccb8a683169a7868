#include "proxy/cluster/distribution.hpp"

#include <algorithm>
#include <array>

namespace towline::cluster {
namespace {

constexpr std::array kDistributions{"unknown", "k0s", "kubeadm", "k3s", "microk8s", "rke2", "talos", "kind"};

ControllerPort at_usual_port(std::uint16_t port) {
  return ControllerPort::usual({.listen = port, .target = std::nullopt});
}

}  // namespace

Distribution recognise_distribution(const tls::Certificate& certificate, std::string_view version) {
  const auto issuer = certificate.issuer();
  if (version.contains("+k0s")) return Distribution::k0s;
  if (version.contains("+k3s") || issuer.starts_with("k3s-server-ca")) return Distribution::k3s;
  if (version.contains("+rke2") || issuer.starts_with("rke2-server-ca")) return Distribution::rke2;
  if (issuer == "kubernetes-ca" && certificate.common_name() == "kubernetes") return Distribution::k0s;
  if (issuer == "kubernetes" && certificate.common_name() == "kube-apiserver") return Distribution::kubeadm;
  if (issuer.empty() && certificate.issuer_organisation() == "kubernetes" &&
      certificate.organisation() == "kube-master")
    return Distribution::talos;
  return certificate.organisation() == "Canonical" ? Distribution::microk8s : Distribution::unknown;
}

std::string distribution_name(Distribution distribution) {
  return kDistributions.at(static_cast<std::size_t>(distribution));
}

Distribution distribution_called(std::string_view name) {
  const auto* found = std::ranges::find(kDistributions, name);
  return found == kDistributions.end() ? Distribution::unknown
                                       : static_cast<Distribution>(found - kDistributions.begin());
}

std::vector<ControllerPort> further_ports(Distribution distribution) {
  if (distribution == Distribution::k0s) return {at_usual_port(kKonnectivityPort)};
  if (distribution == Distribution::rke2) return {at_usual_port(kSupervisorPort)};
  if (distribution == Distribution::talos) return {at_usual_port(kTalosApiPort), at_usual_port(kTrustdPort)};
  return {};
}

std::optional<bool> has_same_authority(const tls::Certificate& api, const tls::Certificate& other,
                                       const std::string& authority) {
  if (api == other) return true;
  if (api.is_signed_by(authority)) return other.is_signed_by(authority);
  if (api.issuer() != other.issuer() || api.authority_key_id() != other.authority_key_id()) return false;
  return api.authority_key_id().empty() ? std::nullopt : std::optional(true);
}

}  // namespace towline::cluster
