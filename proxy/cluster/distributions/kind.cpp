// The rewrite plan for kind's cluster configuration.
#include <fmt/core.h>

#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster {
namespace {

constexpr const char* kPatches = "kubeadmConfigPatches";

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
  plan.edits.push_back(
      {.kind = Edit::Kind::append,
       .document = plan.document,
       .path = {kPatches},
       .value = fmt::format("kind: ClusterConfiguration\napiServer:\n  certSANs: [localhost, \"{}\", \"{}\"]\n", bound,
                            host),
       .description =
           fmt::format("add a ClusterConfiguration whose apiServer.certSANs are localhost, {} and {}", bound, host)});
  plan.result.changes.push_back(plan.edits.back().text());
}

}  // namespace

Planned plan_kind(RewritePlan& plan) {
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

}  // namespace towline::cluster
