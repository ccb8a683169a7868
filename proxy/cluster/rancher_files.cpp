// The config.yaml of k3s and of RKE2, whose keys are the flags of their `server` and `agent` commands.
#include <fmt/core.h>

#include <algorithm>

#include "config/text.hpp"
#include "proxy/cluster/recipe.hpp"

namespace towline::cluster {
namespace {

// Flags, or their starts, between spaces.
constexpr std::string_view kServerFlags =
    "tls-san advertise- https-listen-port supervisor- write-kubeconfig cluster-init cluster-reset cluster-cidr "
    "cluster-dns cluster-domain service-cidr service-node-port-range etcd- datastore- kube-apiserver- kube-controller- "
    "kube-scheduler- kube-cloud-controller- flannel-backend flannel-ipv6-masq flannel-external-ip secrets-encryption "
    "agent-token default-local-storage-path embedded-registry egress-selector-mode servicelb- enable-servicelb "
    "ingress-controller helm-job-image no-deploy disable-agent disable-cloud-controller disable-controller-manager "
    "disable-etcd disable-helm-controller disable-kube-proxy disable-network-policy disable-scheduler";
constexpr std::string_view kNodeFlags =
    "node-label node-taint node-ip node-external- node-internal- with-node-id kubelet- kube-proxy- flannel- "
    "private-registry system-default-registry protect-kernel-defaults container-runtime-endpoint lb-server-port "
    "prefer-bundled-bin pause-image image-credential-provider- vpn-auth cloud-provider- control-plane- "
    "pod-security-admission-config-file disable-default-registry-endpoint disable-apiserver";
// Other programs have these too.
constexpr std::string_view kCommonFlags =
    "server token debug data-dir bind-address selinux docker profile disable cni node-name log snapshotter resolv-conf "
    "default-runtime audit-policy-file rootless";
constexpr std::string_view kRke2Flags =
    "cni profile ingress-controller control-plane- cloud-provider-name enable-servicelb";
constexpr std::string_view kK3sFlags = "cluster-init flannel- https-listen-port default-local-storage-path docker";

std::size_t count_flags(const yaml::Node& root, std::initializer_list<std::string_view> lists) {
  return static_cast<std::size_t>(std::ranges::count_if(root.keys(), [&](const std::string& key) {
    return std::ranges::any_of(lists, [&](std::string_view list) {
      return std::ranges::any_of(config::split(list, ' '),
                                 [&](std::string_view flag) { return key.starts_with(flag); });
    });
  }));
}

// A list may be given as one string, with commas.
bool mentions(const yaml::Node& value, std::string_view word) {
  return value.text.contains(word) ||
         std::ranges::any_of(value.items(), [&](const yaml::Node* item) { return item->text.contains(word); });
}

bool joins_at(const yaml::Node& root, std::uint16_t port) {
  return root["server"].text.starts_with("https://") && root["server"].text.contains(fmt::format(":{}", port));
}

// Nothing if the file does not show it.
std::optional<bool> is_rke2(const yaml::Node& root, const std::string& file) {
  if (file.contains("rke2") != file.contains("k3s")) return file.contains("rke2");
  if (count_flags(root, {kRke2Flags}) > 0 || mentions(root["disable"], "rke2-") || joins_at(root, kSupervisorPort))
    return true;
  if (count_flags(root, {kK3sFlags}) > 0 || root["disable"].kind != yaml::Node::Kind::null || joins_at(root, kApiPort))
    return false;
  return std::nullopt;
}

void certify(Recipe& recipe) {
  // In a drop-in, a plain key would replace the names of the files before it.
  const bool appends =
      recipe.at({"tls-san+"}).kind != yaml::Node::Kind::null ||
      (recipe.at({"tls-san"}).kind == yaml::Node::Kind::null && recipe.request.file.contains("config.yaml.d"));
  const Path names{appends ? "tls-san+" : "tls-san"};
  const auto& host = recipe.request.address.host;
  if (const auto& single = recipe.at(names).text; !single.empty()) {
    if (std::ranges::count(config::split(single, ','), host) > 0) return;
    recipe.edits.push_back(
        {.kind = Edit::Kind::wrap, .document = recipe.document, .path = names, .value = single, .description = ""});
  }
  recipe.add(names, host);
}

Planned plan_rancher_server(Recipe& recipe, std::optional<bool> rke2) {
  const auto& given = recipe.at({"https-listen-port"}).text;
  const auto inside = given.empty() || rke2 == true ? std::to_string(kApiPort) : given;
  const auto& port = recipe.request.address.port;
  const auto outside = port && !(rke2 == true && port == kSupervisorPort) ? std::to_string(*port) : inside;
  if (outside != inside && rke2 == true) {
    return recipe.refuse(fmt::format("RKE2 cannot advertise port {}, or any but its own", outside),
                         "Let the relay listen on 6443 and 9345, and give --address without a port.");
  }
  certify(recipe);
  recipe.advertise({"advertise-address"});
  if (port && (outside != inside || !recipe.at({"advertise-port"}).text.empty())) {
    recipe.set({"advertise-port"}, outside);
    if (!rke2) recipe.warn("advertise-port is k3s's, and RKE2 has none", "For RKE2, use equal ports.");
  }
  if (!recipe.at({"server"}).text.empty()) {
    recipe.warn("this is a further server, so its `server` is left as it is",
                "Servers must reach each other directly: etcd's peers cannot go through a relay.");
  }
  return {};
}

}  // namespace

bool is_rancher_config(const yaml::Node& root, const std::string& file) {
  const auto keys = root.keys();
  const auto is_flat = [&](const std::string& key) { return root[key].kind != yaml::Node::Kind::mapping; };
  const auto known = count_flags(root, {kServerFlags, kNodeFlags, kCommonFlags});
  if (2 * known <= keys.size() || !std::ranges::all_of(keys, is_flat)) return false;
  const auto& disabled = root["disable"];
  return count_flags(root, {kServerFlags, kNodeFlags}) > 0 || file.contains("k3s") || file.contains("rke2") ||
         joins_at(root, kApiPort) || joins_at(root, kSupervisorPort) || count_flags(root, {"cni"}) > 0 ||
         mentions(disabled, "traefik") || mentions(disabled, "servicelb") || mentions(disabled, "rke2-");
}

Planned plan_rancher(Recipe& recipe) {
  const auto& root = recipe.at({});
  const auto rke2 = is_rke2(root, recipe.request.file);
  const bool has_server_keys =
      count_flags(root, {kServerFlags, "cni"}) > 0 || root["disable"].kind != yaml::Node::Kind::null;
  if (root["server"].text.empty() && !has_server_keys) {
    recipe.warn("it has no `server`, so it is taken for a server's file",
                "For an agent, undo this, and put the relay's address where its URL is given: K3S_URL or --server.");
  }
  if (root["server"].text.empty() || has_server_keys) return plan_rancher_server(recipe, rke2);
  // An RKE2 agent joins through the supervisor, not through the API.
  const auto& port = recipe.request.address.port;
  if (const auto old = recipe.move_url({"server"}, rke2 == true && port == kApiPort ? std::nullopt : port); !old)
    return std::unexpected(old.error());
  recipe.warn("this file alone is not enough: after joining, an agent dials the address that the server advertises",
              "Rewrite the server's config.yaml too, and restart it.");
  return {};
}

}  // namespace towline::cluster
