// Rewrite plans for the files that tell a client where its cluster is.
#include <fmt/core.h>

#include "proxy/base/ip.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cluster/ports.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::cluster {
namespace {

std::expected<Path, RewriteError> chosen_cluster(const RewritePlan& plan) {
  const auto& contexts = plan.at({"contexts"});
  const auto& clusters = plan.at({"clusters"});
  const auto& name = plan.request.context.empty() ? plan.at({"current-context"}).text : plan.request.context;
  if (name.empty() && clusters.items().size() == 1) return Path{"clusters", std::size_t{0}, "cluster"};
  const auto context = kube::find_entry(contexts, name);
  if (!context) {
    std::vector<std::string> known;
    for (const auto* entry : contexts.items()) known.push_back((*entry)["name"].text);
    return plan.none_chosen("context", name, known);
  }
  const auto& wanted = plan.at({"contexts", *context, "context", "cluster"}).text;
  if (const auto cluster = kube::find_entry(clusters, wanted)) return Path{"clusters", *cluster, "cluster"};
  return plan.refuse(fmt::format("the context {} names the cluster {}, which is missing", quote(name), quote(wanted)),
                     "Give the file that has that cluster, or choose another context with --context.");
}

// Points the cluster's `server` URL at the relay. Returns the old host.
std::expected<std::string, RewriteError> move_server(RewritePlan& plan,
                                                     const std::expected<Path, RewriteError>& cluster) {
  return cluster ? plan.move_url(*cluster / "server", plan.request.address.port) : std::unexpected(cluster.error());
}

}  // namespace

Planned plan_kubeconfig(RewritePlan& plan) {
  const auto cluster = chosen_cluster(plan);
  const auto old = move_server(plan, cluster);
  if (!old) return std::unexpected(old.error());
  if (plan.at(*cluster / "insecure-skip-tls-verify").is_true()) {
    plan.warn("this cluster's certificate is not verified, before or after",
              "To verify it, replace insecure-skip-tls-verify by the cluster's certificate-authority.");
  }
  const bool moved = lower(*old) != plan.request.address.host;
  const bool named = moved && !IpAddress::parse(*old) && config::parse_address(*old) && *old != "localhost";
  // A server with a path is a proxy, such as Rancher, whose certificate is no API server's.
  const auto server = kube::Server::parse(plan.at(*cluster / "server").text);
  const bool proxy = server && !server->prefix.empty();
  if (proxy && named) {
    plan.warn(fmt::format("if an ingress chooses this server by the Host header, that is no longer {}", *old),
              fmt::format("Then keep the old file, and point {} at the relay, in DNS or in the hosts file.", *old));
  }
  if (!plan.at(*cluster / "tls-server-name").text.empty() || (proxy && !moved)) return {};
  // Keep verifying the old host name, which the certificate already has. An IP address cannot be sent as a server name,
  // so then use "kubernetes", which is in every API server's certificate.
  plan.set(*cluster / "tls-server-name", named || proxy ? *old : "kubernetes");
  return {};
}

Planned plan_configmap(RewritePlan& plan) {
  const auto* key = plan.at({"data", "kubeconfig"}).text.empty() ? "kubeconfig.conf" : "kubeconfig";
  return plan.edit_embedded({"data", key}, [](RewritePlan& inner) -> Planned {
    if (const auto old = move_server(inner, chosen_cluster(inner)); !old) return std::unexpected(old.error());
    return {};
  });
}

Planned plan_join_token(RewritePlan& plan) {
  if (const auto old = move_server(plan, chosen_cluster(plan)); !old) return std::unexpected(old.error());
  const auto& address = plan.request.address;
  const bool for_controller = kube::find_entry(plan.at({"users"}), "controller-bootstrap").has_value();
  if (for_controller && address.port == kApiPort) {
    return plan.refuse(fmt::format("a controller joins through the join API, not through port {}", kApiPort),
                       "Give --address without a port.");
  }
  const auto advertised = address.port && !for_controller ? host_and_port(address.host, *address.port) : address.host;
  plan.warn(
      fmt::format("the token alone is not enough: the controller must certify and advertise {} too", advertised),
      fmt::format(
          "Run `towline rewrite k0s.yaml --address {} --in-place` there, and restart k0s. That mends the "
          "certificate,\nkube-proxy, konnectivity and the Endpoints. A worker that has joined ignores a new token.",
          shell_word(advertised)));
  return {};
}

Planned plan_juju(RewritePlan& plan) {
  const auto& controllers = plan.at({"controllers"});
  const auto known = controllers.keys();
  auto name = plan.request.controller.empty() ? plan.at({"current-controller"}).text : plan.request.controller;
  if (name.empty() && known.size() == 1) name = known.front();
  if (controllers[name].kind != yaml::Node::Kind::mapping) return plan.none_chosen("controller", name, known);

  const Path endpoints{"controllers", name, "api-endpoints"};
  const auto& address = plan.request.address;
  auto port =
      address.port ? std::to_string(*address.port) : HostPortText::parse(plan.at(endpoints / std::size_t{0}).text).port;
  if (port.empty()) port = std::to_string(kJujuPort);
  const auto endpoint = HostPortText{.host = address.host, .port = port}.text();
  if (!controllers[name]["proxy-config"].children.empty()) {
    return plan.refuse(
        fmt::format("the controller {} has a proxy-config, so Juju does not dial its api-endpoints", quote(name)),
        fmt::format("That holds a credential, so it is yours to remove. Make these changes by hand:\n"
                    "  remove controllers.{0}.proxy-config\n  add {1} to controllers.{0}.api-endpoints",
                    printable(name), endpoint),
        true);
  }
  plan.add(endpoints, endpoint, Edit::Kind::prepend);
  if (const auto ip = IpAddress::parse(address.host); ip && (ip->is_loopback() || ip->is_link_local())) {
    plan.warn("Juju may drop a loopback or link-local address at its next login",
              "Give the relay's LAN address or name.");
  }
  return {};
}

}  // namespace towline::cluster
