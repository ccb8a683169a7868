// The rewrite plan for kind's cluster configuration.
#include <fmt/core.h>

#include "proxy/cluster/rewrite_plan.hpp"

namespace towline::cluster {
namespace {

constexpr const char* kPatches = "kubeadmConfigPatches";

// The last patch in the list that sets the certificate's names. Each such patch replaces the names before it.
std::optional<Path> patch_with_names(const RewritePlan& recipe, const Path& list) {
  for (auto i = recipe.at(list).items().size(); i-- > 0;) {
    const auto patch = yaml::parse(recipe.at(list / i).text, "");
    if (patch && patch->size() == 1 && (*patch->front())["kind"].text == "ClusterConfiguration" &&
        (*patch->front())["apiServer"]["certSANs"].kind == yaml::Node::Kind::sequence)
      return list / i;
  }
  return std::nullopt;
}

// Adds a patch that sets certSANs. The patch replaces kind's default names, so it repeats them. It has no apiVersion,
// since that varies with the node's image.
void add_patch(RewritePlan& recipe) {
  auto bound = recipe.at({"networking", "apiServerAddress"}).text;
  if (bound.empty()) bound = recipe.at({"networking", "ipFamily"}).text == "ipv6" ? "::1" : "127.0.0.1";
  const auto& host = recipe.request.address.host;
  recipe.edits.push_back(
      {.kind = Edit::Kind::append,
       .document = recipe.document,
       .path = {kPatches},
       .value = fmt::format("kind: ClusterConfiguration\napiServer:\n  certSANs: [localhost, \"{}\", \"{}\"]\n", bound,
                            host),
       .description =
           fmt::format("add a ClusterConfiguration whose apiServer.certSANs are localhost, {} and {}", bound, host)});
  recipe.result.changes.push_back(recipe.edits.back().text());
}

}  // namespace

Planned plan_kind(RewritePlan& recipe) {
  std::vector<Path> patches;
  const auto shared = patch_with_names(recipe, {kPatches});
  if (shared) patches.push_back(*shared);
  // A node's own patches are applied after the cluster's.
  for (std::size_t node = 0; node < recipe.at({"nodes"}).items().size(); ++node) {
    if (const auto own = patch_with_names(recipe, {"nodes", node, kPatches})) patches.push_back(*own);
  }
  for (const auto& patch : patches) {
    auto planned = recipe.edit_embedded(patch, [](RewritePlan& inner) {
      inner.add({"apiServer", "certSANs"}, inner.request.address.host);
      return Planned();
    });
    if (!planned) return planned;
  }
  if (!shared) add_patch(recipe);
  for (const auto* patch : recipe.at({"kubeadmConfigPatchesJSON6902"}).items()) {
    if ((*patch)["patch"].text.contains("certSANs"))
      recipe.warn("a JSON patch changes certSANs afterwards",
                  fmt::format("Check that it keeps {}.", recipe.request.address.host));
  }
  if (const auto& port = recipe.at({"networking", "apiServerPort"}).text; port.empty() || port == "0" || port == "-1") {
    recipe.warn("networking.apiServerPort is not set, so the API gets a random port",
                "Set it, so that the relay has a target that lasts.");
  }
  recipe.warn("kind reads this file only when it creates a cluster",
              "For a cluster that exists, rewrite the kubeconfig instead.");
  return {};
}

}  // namespace towline::cluster
