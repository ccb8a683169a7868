#include "proxy/cluster/fix_advice.hpp"

#include <fmt/core.h>

#include "config/target.hpp"
#include "proxy/base/text.hpp"

namespace towline::cluster {
namespace {

constexpr std::string_view kKubeadmPki = "/etc/kubernetes/pki";

std::string relay_word(const FixAdvice& at) {
  return shell_word(host_and_port(at.host, at.api.port));
}

std::string configmap_fix(const FixAdvice& at, std::string_view space, std::string_view name) {
  return fmt::format(
      "With an administrator's kubeconfig:\n"
      "  kubectl -n {} get configmap {} -o yaml | towline rewrite - --address {} | kubectl replace -f -",
      space, name, relay_word(at));
}

std::string restart_rancher_server(Distribution distribution) {
  return distribution == Distribution::rke2 ? "systemctl restart rke2-server" : "systemctl restart k3s";
}

// The advice for k3s and RKE2: make `change` in config.yaml, and restart the server.
std::string rancher_fix(Distribution distribution, const std::string& change) {
  return fmt::format("On the server, {} in /etc/rancher/{}/config.yaml, and then:\n  {}", change,
                     distribution_name(distribution), restart_rancher_server(distribution));
}

std::string talos_fix(const FixAdvice& at, std::string_view keys) {
  return fmt::format(
      "Set {} in each control plane node's configuration, and apply that. A new endpoint also means that\npods need a "
      "restart, for new service account tokens:\n"
      "  towline rewrite controlplane.yaml --address {} --in-place\n  talosctl apply-config --file controlplane.yaml",
      keys, relay_word(at));
}

std::string renewal_command(Distribution distribution) {
  switch (distribution) {
    case Distribution::k0s:
      return "k0s stop && k0s start";
    case Distribution::kubeadm:
    case Distribution::kind:
      return "kubeadm certs renew all";
    case Distribution::k3s:
    case Distribution::rke2:
      return restart_rancher_server(distribution);
    case Distribution::microk8s:
      return "microk8s refresh-certs --cert server.crt";
    case Distribution::talos:  // renews its own
    case Distribution::unknown:
      break;
  }
  return "";
}

}  // namespace

std::string FixAdvice::k0s() const {
  return fmt::format(
      "On the controller, rewrite the file that k0s reads and restart it; or rewrite k0sctl.yaml and apply that:\n"
      "  towline rewrite /etc/k0s/k0s.yaml --address {} --in-place\n  k0s stop && k0s start",
      api.port == kApiPort ? shell_word(host) : relay_word(*this));
}

std::string FixAdvice::talos_certificate_names() const {
  return talos_fix(*this, "machine.certSANs");
}

std::string FixAdvice::certificate_names(const tls::Certificate& certificate) const {
  std::vector<std::string> names;
  for (const auto& name : certificate.names()) {
    const auto parsed = config::parse_address(name.starts_with("*.") ? name.substr(2) : name);
    if (parsed && name.ends_with(parsed->host))
      names.push_back(name.starts_with("*.") ? "*." + parsed->host : parsed->host);
  }
  names.push_back(host);
  switch (distribution) {
    case Distribution::k0s:
      return k0s();
    case Distribution::kubeadm:
      return fmt::format(
          "On each controller:\n  mv --backup=numbered {0}/apiserver.crt {0}/apiserver.crt.old\n"
          "  mv --backup=numbered {0}/apiserver.key {0}/apiserver.key.old\n"
          "  kubeadm init phase certs apiserver --cert-dir {0} --apiserver-cert-extra-sans {1}",
          kKubeadmPki, shell_word(join(names, ",")));
    case Distribution::k3s:
    case Distribution::rke2:
      return rancher_fix(distribution, fmt::format("add {} to the list tls-san", host));
    case Distribution::talos:
      return talos_fix(*this, "cluster.controlPlane.endpoint");
    case Distribution::kind:
      return fmt::format(
          "kind certifies names only when it creates a cluster; for the next one, rewrite its configuration. Until "
          "then:\n  towline rewrite KUBECONFIG --address {} --in-place",
          relay_word(*this));
    case Distribution::microk8s:
      return fmt::format(
          "On the controller, add \"{}.99 = {}\" to [ alt_names ] in "
          "/var/snap/microk8s/current/certs/csr.conf.template, and then:\n  microk8s refresh-certs --cert server.crt",
          IpAddress::parse(host) ? "IP" : "DNS", host);
    case Distribution::unknown:
      break;
  }
  return fmt::format(
      "Reissue the API server's certificate with {0} among its alternative names.\n"
      "kubectl alone can do without, after `towline rewrite KUBECONFIG --address {0}`.",
      host);
}

std::string FixAdvice::certificate_dates() const {
  const auto renewal = renewal_command(distribution);
  return fmt::format("Check the clocks here and on the controller. If they are right, renew the certificate there{}",
                     renewal.empty() ? "." : ":\n  " + renewal);
}

std::string FixAdvice::cluster_info() const {
  return distribution == Distribution::k0s ? k0s() : configmap_fix(*this, "kube-public", "cluster-info");
}

std::string FixAdvice::kube_proxy() const {
  if (distribution == Distribution::k0s) return k0s();
  return configmap_fix(*this, "kube-system", "kube-proxy") +
         "\n  kubectl -n kube-system delete pods -l \"k8s-app in (kube-proxy,kube-proxy-windows)\"";
}

std::string FixAdvice::endpoints(std::uint16_t own_port) const {
  if (distribution == Distribution::k0s && own_port == api.port) return k0s();
  const auto address = api.address.text();
  auto port = own_port == api.port
                  ? ""
                  : fmt::format("They always have the API server's own port, so give the relay -p {} too.\n", own_port);
  const FixAdvice on_own_port{
      .distribution = distribution, .host = host, .api = {.address = api.address, .port = own_port}};
  if (distribution == Distribution::k0s) return port + on_own_port.k0s();
  if (distribution == Distribution::kubeadm) {
    return port + fmt::format(
                      "On the controller, whose API server then restarts:\n  sed -i "
                      "'s/--advertise-address=.*/--advertise-address={}/' "
                      "/etc/kubernetes/manifests/kube-apiserver.yaml",
                      address);
  }
  if (distribution == Distribution::k3s || distribution == Distribution::rke2)
    return port + rancher_fix(distribution, "set advertise-address: " + address);
  if (distribution == Distribution::talos)
    return port + talos_fix(on_own_port, "cluster.apiServer.extraArgs.advertise-address");
  if (distribution == Distribution::microk8s) {
    return port + fmt::format(
                      "On the controller, add the line --advertise-address={} to "
                      "/var/snap/microk8s/current/args/kube-apiserver, and then:\n  snap restart microk8s",
                      address);
  }
  return port + fmt::format("Start the API server with --advertise-address={}.", address);
}

}  // namespace towline::cluster
