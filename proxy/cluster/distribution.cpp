#include "proxy/cluster/distribution.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "config/target.hpp"
#include "config/text.hpp"
#include "proxy/cluster/ports.hpp"

namespace towline::cluster {
namespace {

constexpr std::array kDistributions{"unknown", "k0s", "kubeadm", "k3s", "microk8s"};
constexpr std::string_view kKubeadmPki = "/etc/kubernetes/pki";

// One change mends all that k0s certifies and advertises.
std::string k0s_remedy(const Remedies& at) {
  return fmt::format(
      "On the controller, rewrite the file that k0s reads and restart it; or rewrite k0sctl.yaml and apply that:\n"
      "  towline rewrite /etc/k0s/k0s.yaml --address {} --in-place\n  k0s stop && k0s start",
      config::shell_word(at.api.port == kApiPort ? at.host : config::host_and_port(at.host, at.api.port)));
}

std::string configmap_remedy(const Remedies& at, std::string_view space, std::string_view name) {
  return fmt::format(
      "With an administrator's kubeconfig:\n"
      "  kubectl -n {} get configmap {} -o yaml | sed 's#server: https://[][A-Za-z0-9_.:-]*#server: https://{}#' | "
      "kubectl replace -f -",
      space, name, config::host_and_port(at.host, at.api.port));
}

}  // namespace

Distribution recognise_distribution(const tls::Certificate& certificate, std::string_view version) {
  const auto issuer = certificate.issuer();
  if (version.contains("+k0s")) return Distribution::k0s;
  if (version.contains("+k3s") || issuer.starts_with("k3s-server-ca")) return Distribution::k3s;
  if (issuer == "kubernetes-ca" && certificate.common_name() == "kubernetes") return Distribution::k0s;
  if (issuer == "kubernetes" && certificate.common_name() == "kube-apiserver") return Distribution::kubeadm;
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

std::string Remedies::certificate_names(const tls::Certificate& certificate) const {
  std::vector<std::string> names;
  for (const auto& name : certificate.names()) {
    const auto parsed = config::parse_address(name.starts_with("*.") ? name.substr(2) : name);
    if (parsed && name.ends_with(parsed->host))
      names.push_back(name.starts_with("*.") ? "*." + parsed->host : parsed->host);
  }
  names.push_back(host);
  switch (distribution) {
    case Distribution::k0s:
      return k0s_remedy(*this);
    case Distribution::kubeadm:
      return fmt::format(
          "On each controller:\n  mv {0}/apiserver.crt {0}/apiserver.crt.old\n  mv {0}/apiserver.key "
          "{0}/apiserver.key.old\n"
          "  kubeadm init phase certs apiserver --cert-dir {0} --apiserver-cert-extra-sans {1}",
          kKubeadmPki, config::shell_word(config::join(names, ",")));
    case Distribution::k3s:
      return fmt::format(
          "On the server, add {} to the list tls-san in /etc/rancher/k3s/config.yaml, and then:\n"
          "  systemctl restart k3s",
          host);
    case Distribution::microk8s:
      return fmt::format(
          "On the controller, add \"{}.99 = {}\" to [ alt_names ] in "
          "/var/snap/microk8s/current/certs/csr.conf.template, and then:\n  microk8s refresh-certs --cert server.crt",
          config::IpAddress::parse(host) ? "IP" : "DNS", host);
    case Distribution::unknown:
      break;
  }
  return fmt::format(
      "Reissue the API server's certificate with {0} among its alternative names.\n"
      "kubectl alone can do without, after `towline rewrite KUBECONFIG --address {0}`.",
      host);
}

std::string Remedies::certificate_dates() const {
  static constexpr std::array kRenewals{"", ":\n  k0s stop && k0s start", ":\n  kubeadm certs renew all",
                                        ":\n  systemctl restart k3s", ":\n  microk8s refresh-certs --cert server.crt"};
  const std::string_view renewal = kRenewals.at(static_cast<std::size_t>(distribution));
  return fmt::format("Check the clocks here and on the controller. If they are right, renew the certificate there{}",
                     renewal.empty() ? "." : renewal);
}

std::string Remedies::cluster_info() const {
  return distribution == Distribution::k0s ? k0s_remedy(*this) : configmap_remedy(*this, "kube-public", "cluster-info");
}

std::string Remedies::kube_proxy() const {
  if (distribution == Distribution::k0s) return k0s_remedy(*this);
  return configmap_remedy(*this, "kube-system", "kube-proxy") +
         "\n  kubectl -n kube-system delete pods -l k8s-app=kube-proxy";
}

std::string Remedies::endpoints(std::uint16_t own_port) const {
  if (distribution == Distribution::k0s && own_port == api.port) return k0s_remedy(*this);
  const auto address = api.address.text();
  auto port = own_port == api.port
                  ? ""
                  : fmt::format("They always have the API server's own port, so give the relay -p {} too.\n", own_port);
  if (distribution == Distribution::k0s)
    return port +
           k0s_remedy({.distribution = distribution, .host = host, .api = {.address = api.address, .port = own_port}});
  if (distribution == Distribution::kubeadm) {
    return port + fmt::format(
                      "On the controller, whose API server then restarts:\n  sed -i "
                      "'s/--advertise-address=.*/--advertise-address={}/' "
                      "/etc/kubernetes/manifests/kube-apiserver.yaml",
                      address);
  }
  if (distribution == Distribution::k3s)
    return port + fmt::format(
                      "On the server, set advertise-address: {} in /etc/rancher/k3s/config.yaml, and then:\n  "
                      "systemctl restart k3s",
                      address);
  return port + fmt::format("Start the API server with --advertise-address={}.", address);
}

}  // namespace towline::cluster
