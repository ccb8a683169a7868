// Rewrite plans for the configuration files of k0s and kubeadm.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "proxy/base/ip.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cluster/ports.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster {
namespace {

std::string or_else(const std::string& text, const std::string& fallback) {
  return text.empty() || text == "0" ? fallback : text;
}

// Chooses the port that clients will dial, and records its mapping in the result. It is the port of --address, or else
// the one at `advertised` in the file, or else `inside`, the API server's own.
std::string settle_port(RewritePlan& plan, const Path& advertised, const std::string& inside) {
  const auto& given = plan.request.address.port;
  auto outside = given ? std::to_string(*given) : or_else(HostPortText::parse(plan.at(advertised).text).port, inside);
  const auto listen = config::parse_port(outside);
  const auto target = config::parse_port(inside);
  if (listen && target) plan.result.ports[PortRole::api] = {.listen = *listen, .target = *target};
  return outside;
}

// Plans for k0s with node-local load balancing. k0s refuses externalAddress in that mode, so the relay goes in
// `address`, which k0s advertises without binding it.
Planned plan_balanced_k0s(RewritePlan& plan, const Path& api, bool equal_ports, bool for_k0sctl) {
  const auto& host = plan.request.address.host;
  const auto refuse = [&](std::string_view what, std::string_view fix) {
    return plan.refuse(fmt::format("with node-local load balancing, {}", what),
                       fmt::format("{}, or turn nodeLocalLoadBalancing off.", fix));
  };
  if (!IpAddress::parse(host)) return refuse("k0s can advertise only an IP address", "Give the relay's IP address");
  if (!equal_ports) return refuse("k0s can advertise only its own port", "Let the relay listen on that port");
  if (plan.at(api / "onlyBindToAddress").is_true())
    return refuse("the relay's address goes in api.address, which k0s would try to bind", "Remove onlyBindToAddress");
  if (!plan.at(api / "externalAddress").text.empty())
    return refuse("k0s refuses api.externalAddress", "Remove that key");
  plan.move_address(api / "address", "", api / "sans");
  if (for_k0sctl) {
    plan.warn("node-local load balancing is on, so api.address is set, which k0sctl may replace by the host's own",
              "Check with `towline doctor --kubeconfig` after `k0sctl apply`, or turn nodeLocalLoadBalancing off.");
  }
  return {};
}

void warn_of_single(RewritePlan& plan) {
  for (const auto& root : plan.documents) {
    const auto is_single = [](const yaml::Node* host) { return is_single_k0s(*host); };
    if (std::ranges::none_of((*root)["spec"]["hosts"].items(), is_single)) continue;
    plan.warn(
        fmt::format("a `single` controller takes no workers, and has no port {} or {}", kKonnectivityPort, kJoinPort),
        "That does for kubectl. For workers, give it role: controller+worker.");
  }
}

}  // namespace

bool is_single_k0s(const yaml::Node& host) {
  return host["role"].text == "single" || std::ranges::any_of(host["installFlags"].items(), [](const yaml::Node* flag) {
           return flag->text == "--single" || flag->text == "--single=true";
         });
}

Planned plan_k0s(RewritePlan& plan, bool for_k0sctl) {
  const bool nested = plan.at({"apiVersion"}).text.starts_with("k0sctl.");
  const auto spec = nested ? Path{"spec", "k0s", "config", "spec"} : Path{"spec"};
  if (for_k0sctl) warn_of_single(plan);
  if (nested && plan.at({"spec", "k0s", "config"}).children.empty()) {
    plan.result.replaces_cluster_config = true;
    plan.warn("it had no spec.k0s.config. On a running cluster, `k0sctl apply` now replaces the whole configuration",
              "For a new cluster that does no harm. For one that runs, start again from the old file: paste the\n"
              "controller's /etc/k0s/k0s.yaml in under spec.k0s.config, and then rewrite it.");
  }
  const auto api = spec / "api";
  const auto inside = or_else(plan.at(api / "port").text, std::to_string(kApiPort));
  const auto outside = settle_port(plan, api / "externalAddress", inside);
  const bool equal = outside == inside;
  for (const auto& [role, path] : {std::pair{PortRole::konnectivity, spec / "konnectivity" / "agentPort"},
                                   std::pair{PortRole::join, api / "k0sApiPort"}}) {
    if (const auto port = config::parse_port(plan.at(path).text))
      plan.result.ports[role] = {.listen = *port, .target = std::nullopt};
  }
  if (const auto agents = HostPortText::parse(plan.at(spec / "konnectivity" / "externalAddress").text).host;
      !agents.empty() && agents != plan.request.address.host) {
    plan.warn(fmt::format("konnectivity's agents still dial {}", quote(agents)),
              "Unless workers can reach that, remove konnectivity.externalAddress.");
  }
  if (plan.at(spec / "network" / "controlPlaneLoadBalancing" / "enabled").is_true()) {
    plan.warn(
        "with control plane load balancing, the kubernetes Endpoints keep the controllers' own addresses",
        "Unless workers can reach those, turn controlPlaneLoadBalancing off, and give the relay every controller.");
  }
  if (plan.at(spec / "network" / "nodeLocalLoadBalancing" / "enabled").is_true()) {
    auto planned = plan_balanced_k0s(plan, api, equal, for_k0sctl);
    if (planned) plan_k0s_in_wsl(plan, spec);
    return planned;
  }
  if (!equal && for_k0sctl) {
    return plan.refuse(fmt::format("k0sctl cannot use port {} outside and {} inside", outside, inside),
                       fmt::format("Let the relay listen on {0}, and give --address with :{0}; or set api.port to {1}.",
                                   inside, outside));
  }
  if (!equal) {
    plan.warn(
        fmt::format("port {} differs from the API's own, {}", outside, inside),
        "That needs k0s 1.31.13, 1.32.10, 1.33.6, 1.34.1 or later, and controller tokens then get the wrong port.\n"
        "Equal ports avoid both.");
  }
  plan.move_address(api / "externalAddress", equal ? "" : outside, api / "sans");
  plan_k0s_in_wsl(plan, spec);
  return {};
}

Planned plan_kubeadm(RewritePlan& plan) {
  std::map<std::string, std::size_t> kinds;
  for (std::size_t i = 0; i < plan.documents.size(); ++i) {
    const auto& root = *plan.documents[i];
    if (root["apiVersion"].text.starts_with("kubeadm.") && !kinds.emplace(root["kind"].text, i).second)
      return plan.refuse(fmt::format("it has {} twice", quote(root["kind"].text)), "Keep one of them.");
  }
  auto inside = std::to_string(kApiPort);
  if (kinds.contains("InitConfiguration")) {
    plan.document = kinds.at("InitConfiguration");
    inside = or_else(plan.at({"localAPIEndpoint", "bindPort"}).text, inside);
    if (kinds.emplace("ClusterConfiguration", plan.documents.size()).second) {
      plan.appendix = fmt::format("---\napiVersion: {}\nkind: ClusterConfiguration\n", plan.at({"apiVersion"}).text);
      plan.documents.push_back(std::make_shared<yaml::Node>());
    }
  }
  if (kinds.contains("JoinConfiguration")) {
    plan.document = kinds.at("JoinConfiguration");
    const Path endpoint{"discovery", "bootstrapToken", "apiServerEndpoint"};
    if (!plan.at(endpoint).text.empty()) {
      plan.set(endpoint,
               HostPortText{.host = plan.request.address.host, .port = settle_port(plan, endpoint, inside)}.text());
      if (!kinds.contains("ClusterConfiguration")) return {};
    }
  }
  if (!kinds.contains("ClusterConfiguration")) {
    return plan.refuse("it is kubeadm's, but does not say where the API is",
                       "Give the file that has the ClusterConfiguration, or the kubeconfig that discovery reads.");
  }
  plan.document = kinds.at("ClusterConfiguration");
  const Path endpoint{"controlPlaneEndpoint"};
  plan.move_address(endpoint, settle_port(plan, endpoint, inside), {"apiServer", "certSANs"});
  return {};
}

}  // namespace towline::cluster
