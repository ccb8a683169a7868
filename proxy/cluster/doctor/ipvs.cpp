#include "proxy/cluster/doctor/ipvs.hpp"

#include <algorithm>

#include "proxy/base/json.hpp"
#include "proxy/cluster/doctor/probe.hpp"
#include "proxy/kube/credentials.hpp"
#include "proxy/net/network.hpp"

namespace towline::cluster {
namespace {

constexpr std::chrono::seconds kPluginTimeout{60};

bool is_ipvs_config(const Json& configmap) {
  return std::ranges::any_of(member(configmap, "data"), [](const Json& value) {
    const auto documents = yaml::parse(text_of(value), "");
    return documents && !documents->empty() && (*documents->front())["mode"].text == "ipvs";
  });
}

// Looks for kube-proxy's IPVS flag in a list of objects. RKE2 has it on a pod, and k3s in a node annotation.
bool has_ipvs_flag(const Json& list) {
  return json_text(list).contains("proxy-mode=ipvs");
}

}  // namespace

Result<bool> uses_ipvs(const kube::Kubeconfig& kubeconfig) {
  // microk8s shows the mode in no ConfigMap, pod or node, but this host may be a node, with kube-proxy's interface.
  if (std::error_code ignored; std::filesystem::exists("/sys/class/net/kube-ipvs0", ignored)) return true;
  auto access = kube::Credentials().access(kubeconfig, kPluginTimeout);
  if (!access) return std::unexpected(access.error());
  const auto addresses = net::resolve(kubeconfig.server.address.host, kStepLimit);
  if (!addresses) return problem(addresses.error(), "");
  Result<bool> found = false;
  for (const auto& [path, shows_ipvs] :
       {std::pair{"/api/v1/namespaces/kube-system/configmaps/kube-proxy", &is_ipvs_config},
        {"/api/v1/namespaces/kube-system/configmaps/kube-proxy-config", &is_ipvs_config},
        {"/api/v1/namespaces/kube-system/pods?limit=1&labelSelector=component%3Dkube-proxy", &has_ipvs_flag},
        {"/api/v1/namespaces/kube-system/pods?limit=1&labelSelector=k8s-app%3Dkube-proxy", &has_ipvs_flag},
        {"/api/v1/nodes?limit=1", &has_ipvs_flag}}) {
    const auto outcome = access->fetch_from_any(*addresses, path, kStepLimit);
    if (!outcome.done()) return problem(outcome.reason, "");
    const int status = outcome.response.status;
    if (status == 200 && shows_ipvs(parse_json(outcome.response.body))) return true;
    if (status != 200 && status != 404) found = problem("the API server answers " + std::to_string(status), "");
  }
  return found;
}

}  // namespace towline::cluster
