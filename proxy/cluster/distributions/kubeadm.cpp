#include <fmt/core.h>

#include <map>

#include "proxy/base/text.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster::kubeadm {
namespace {

bool has_certificate(const tls::Certificate& api) {
  return api.issuer() == "kubernetes" && api.common_name() == "kube-apiserver";
}

std::string names_fix(const RelayAddress& relay, const tls::Certificate& certificate) {
  return fmt::format(
      "As root on each controller:\n  mv --backup=numbered {0}/apiserver.crt {0}/apiserver.crt.old\n"
      "  mv --backup=numbered {0}/apiserver.key {0}/apiserver.key.old\n"
      "  kubeadm init phase certs apiserver --cert-dir {0} --apiserver-cert-extra-sans {1}",
      "/etc/kubernetes/pki", generic::names_with_relay(relay, certificate));
}

std::string endpoints_fix(const RelayAddress& relay) {
  return fmt::format(
      "As root on the controller, whose API server then restarts:\n"
      "  sed -i 's/--advertise-address=.*/--advertise-address={}/' /etc/kubernetes/manifests/kube-apiserver.yaml",
      relay.api.address.text());
}

bool is_config(const yaml::Node& root, const std::string& /*file*/) {
  return root["apiVersion"].text.starts_with("kubeadm.k8s.io/");
}

Planned plan_config(RewritePlan& plan) {
  plan.result.configures = "kubeadm";
  std::map<std::string, std::size_t> kinds;
  for (std::size_t i = 0; i < plan.documents.size(); ++i) {
    const auto& root = *plan.documents[i];
    if (root["apiVersion"].text.starts_with("kubeadm.") && !kinds.emplace(root["kind"].text, i).second)
      return plan.refuse(fmt::format("it has {} twice", quote(root["kind"].text)), "Keep one of them.");
  }
  auto inside = std::to_string(kApiPort);
  if (kinds.contains("InitConfiguration")) {
    plan.document = kinds.at("InitConfiguration");
    inside = plan.port_or({"localAPIEndpoint", "bindPort"}, kApiPort);
    plan.old_hosts.insert(plan.at({"localAPIEndpoint", "advertiseAddress"}).text);
    if (kinds.emplace("ClusterConfiguration", plan.documents.size()).second) {
      plan.appendix = fmt::format("---\napiVersion: {}\nkind: ClusterConfiguration\n", plan.at({"apiVersion"}).text);
      plan.documents.push_back(std::make_shared<yaml::Node>());
    }
  }
  if (kinds.contains("JoinConfiguration")) {
    plan.document = kinds.at("JoinConfiguration");
    const Path endpoint{"discovery", "bootstrapToken", "apiServerEndpoint"};
    if (!plan.at(endpoint).text.empty()) {
      plan.old_hosts.insert(HostPortText::parse(plan.at(endpoint).text).host);
      plan.set(endpoint,
               HostPortText{.host = plan.request.address.host, .port = plan.settle_port(endpoint, inside)}.text());
      if (!kinds.contains("ClusterConfiguration")) return {};
    }
  }
  if (!kinds.contains("ClusterConfiguration")) {
    return plan.refuse("it is kubeadm's, but does not say where the API is",
                       "Give the file that has the ClusterConfiguration, or the kubeconfig that discovery reads.");
  }
  plan.document = kinds.at("ClusterConfiguration");
  const Path endpoint{"controlPlaneEndpoint"};
  plan.move_address(endpoint, plan.settle_port(endpoint, inside), {"apiServer", "certSANs"});
  return {};
}

constexpr FileFormat kConfig{.program = "kubeadm", .matches = is_config, .plan = plan_config, .spans_documents = true};

}  // namespace

Distribution describe() {
  return {.name = "kubeadm",
          .ports = {port_at(kApiPort, kApiServer)},
          .files = {&kConfig},
          .has_certificate = has_certificate,
          .joins_by_cluster_info = true,
          .names_fix = names_fix,
          .renewal_command = "kubeadm certs renew all",
          .endpoints_fix = endpoints_fix};
}

}  // namespace towline::cluster::kubeadm
