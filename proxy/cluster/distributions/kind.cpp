#include <fmt/core.h>

#include "proxy/base/text.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster::kind {
namespace {

constexpr const char* kPatches = "kubeadmConfigPatches";

std::string names_fix(const RelayAddress& relay, const tls::Certificate& /*certificate*/) {
  return fmt::format(
      "kind certifies names only when it creates a cluster; for the next one, rewrite its configuration. Until "
      "then:\n  towline rewrite KUBECONFIG --address {} --in-place",
      relay.word());
}

bool is_config(const yaml::Node& root, const std::string& /*file*/) {
  const auto& version = root["apiVersion"].text;
  return version.starts_with("kind.") && version.contains("k8s.io/") && lower(root["kind"].text) == "cluster";
}

// The last patch in the list that sets the certificate's names. Each such patch replaces the names before it.
std::optional<Path> patch_with_names(const RewritePlan& plan, const Path& list) {
  for (auto i = plan.at(list).items().size(); i-- > 0;) {
    const auto patch = yaml::parse(plan.at(list / i).text, "");
    if (patch && patch->size() == 1 && (*patch->front())["kind"].text == "ClusterConfiguration" &&
        (*patch->front())["apiServer"]["certSANs"].kind == yaml::Node::Kind::sequence)
      return list / i;
  }
  return std::nullopt;
}

// Adds a patch that sets certSANs. The patch replaces kind's default names, so it repeats them. It has no apiVersion,
// since that varies with the node's image.
void add_patch(RewritePlan& plan) {
  auto bound = plan.at({"networking", "apiServerAddress"}).text;
  if (bound.empty()) bound = plan.at({"networking", "ipFamily"}).text == "ipv6" ? "::1" : "127.0.0.1";
  const auto& host = plan.request.address.host;
  plan.edit(
      Edit::Kind::append, {kPatches},
      fmt::format("kind: ClusterConfiguration\napiServer:\n  certSANs: [localhost, \"{}\", \"{}\"]\n", bound, host),
      fmt::format("add a ClusterConfiguration whose apiServer.certSANs are localhost, {} and {}", bound, host));
}

Planned plan_config(RewritePlan& plan) {
  std::vector<Path> patches;
  const auto shared = patch_with_names(plan, {kPatches});
  if (shared) patches.push_back(*shared);
  // A node's own patches are applied after the cluster's.
  for (std::size_t node = 0; node < plan.at({"nodes"}).items().size(); ++node) {
    if (const auto own = patch_with_names(plan, {"nodes", node, kPatches})) patches.push_back(*own);
  }
  for (const auto& patch : patches) {
    auto planned = plan.edit_embedded(patch, [](RewritePlan& inner) {
      inner.add({"apiServer", "certSANs"}, inner.request.address.host);
      return Planned();
    });
    if (!planned) return planned;
  }
  if (!shared) add_patch(plan);
  for (const auto* patch : plan.at({"kubeadmConfigPatchesJSON6902"}).items()) {
    if ((*patch)["patch"].text.contains("certSANs"))
      plan.warn("a JSON patch changes certSANs afterwards",
                fmt::format("Check that it keeps {}.", plan.request.address.host));
  }
  if (const auto& port = plan.at({"networking", "apiServerPort"}).text; port.empty() || port == "0" || port == "-1") {
    plan.warn("networking.apiServerPort is not set, so the API gets a random port",
              "Set it, so that the relay has a target that lasts.");
  }
  plan.warn("kind reads this file only when it creates a cluster",
            "For a cluster that exists, rewrite the kubeconfig instead.");
  return {};
}

constexpr FileFormat kConfig{.program = "kind", .matches = is_config, .plan = plan_config};

}  // namespace

Distribution describe() {
  return {
      .name = "kind",
      .files = {&kConfig},
      .built_on = "kubeadm",
      .provider = "kind://",
      .joining = UseState{.verdict = UseState::Verdict::not_possible, .detail = "no outside node joins a kind cluster"},
      .names_fix = names_fix,
      .renewal_command = "kubeadm certs renew all"};
}

}  // namespace towline::cluster::kind
