#include "proxy/cluster/rewrite.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "config/text.hpp"
#include "config/tunnel.hpp"
#include "proxy/cluster/join_token.hpp"
#include "proxy/cluster/recipe.hpp"

namespace towline::cluster {
namespace {

using Rewriting = std::expected<Rewritten, Refusal>;

enum class Document : std::uint8_t { other, k0s, k0sctl, kubeadm, kubeconfig, juju };

Document recognise(const yaml::Node& root) {
  const auto has = [](const yaml::Node& node) { return !node.children.empty(); };
  const auto& version = root["apiVersion"].text;
  const auto kind = config::lower(root["kind"].text);
  if (version.starts_with("k0sctl.k0sproject.io/")) return Document::k0sctl;
  if (version.starts_with("kubeadm.k8s.io/")) return Document::kubeadm;
  if (version.starts_with("k0s.k0sproject.io/")) return kind.starts_with("cluster") ? Document::k0s : Document::other;
  if (kind == "config" && version == "v1") return Document::kubeconfig;
  // The rest may leave out what they are.
  if (has(root["clusters"]) && (kind.empty() || kind == "config")) return Document::kubeconfig;
  if (!version.empty()) return Document::other;
  if (kind == "clusterconfig" || (kind.empty() && has(root["spec"]["api"]))) return Document::k0s;
  // Juju's accounts.yaml and models.yaml have `controllers` too.
  const auto& controllers = root["controllers"];
  const bool juju = controllers.kind == yaml::Node::Kind::mapping &&
                    std::ranges::any_of(controllers.children, [&](const yaml::NodePtr& entry) {
                      return has((*entry)["api-endpoints"]) || !(*entry)["uuid"].text.empty();
                    });
  return juju ? Document::juju : Document::other;
}

Planned plan_file(Recipe& recipe, bool in_token) {
  std::multimap<Document, std::size_t> found;
  for (std::size_t i = 0; i < recipe.documents.size(); ++i) {
    const auto kind = recognise(*recipe.documents[i]);
    if (kind != Document::other && (kind != Document::kubeadm || !found.contains(kind))) found.emplace(kind, i);
  }
  // k0sctl lays a ClusterConfig document over its own spec.k0s.config.
  const bool for_k0sctl = found.contains(Document::k0sctl);
  if (for_k0sctl && found.contains(Document::k0s)) found.erase(found.find(Document::k0sctl));
  if (found.empty() || (in_token && found.begin()->first != Document::kubeconfig)) {
    return recipe.refuse(
        "this is not a file that towline knows",
        "Give k0s.yaml, k0sctl.yaml, kubeadm's configuration, a kubeconfig, a k0s join token or Juju's "
        "controllers.yaml.");
  }
  if (found.size() > 1) {
    const auto [first, second] = std::minmax(found.begin()->second, found.rbegin()->second);
    return recipe.refuse(
        fmt::format("it is ambiguous: documents {} and {} both describe a cluster", first + 1, second + 1),
        "Put them in files of their own.");
  }
  const auto [kind, document] = *found.begin();
  recipe.document = document;
  if (!recipe.request.context.empty() && kind != Document::kubeconfig)
    return recipe.refuse("--context is only for a kubeconfig, which this is not", "Leave it out.");
  if (!recipe.request.controller.empty() && kind != Document::juju)
    return recipe.refuse("--controller is only for Juju's controllers.yaml, which this is not", "Leave it out.");
  const auto as = [&](FileKind file) -> Recipe& {
    recipe.result.kind = file;
    return recipe;
  };
  if (in_token) return plan_join_token(as(FileKind::join_token));
  if (kind == Document::kubeconfig) return plan_kubeconfig(as(FileKind::kubeconfig));
  if (kind == Document::kubeadm) return plan_kubeadm(as(FileKind::kubeadm));
  if (kind == Document::juju) return plan_juju(as(FileKind::juju));
  return plan_k0s(as(FileKind::k0s), for_k0sctl);
}

std::string with_appendix(std::string text, const std::string& appendix) {
  if (appendix.empty()) return text;
  const std::string_view line_end = text.contains("\r\n") ? "\r\n" : "\n";
  if (!text.ends_with('\n')) text += line_end;
  for (const auto line : config::split(config::trim(appendix), '\n')) text += fmt::format("{}{}", line, line_end);
  return text;
}

Rewriting rewrite_yaml(const std::string& text, const RewriteRequest& request, bool in_token) {
  auto documents = yaml::parse(text, request.file);
  if (!documents) return std::unexpected(Refusal{.problem = documents.error()});
  Recipe recipe;
  recipe.request = request;
  recipe.documents = std::move(*documents);
  if (const auto planned = plan_file(recipe, in_token); !planned) return std::unexpected(planned.error());
  std::expected<std::string, std::string> edited = with_appendix(text, recipe.appendix);
  std::string by_hand = "Make these changes by hand:";
  for (const auto& edit : recipe.edits) {
    if (edited) edited = apply_edit(*edited, edit);
    by_hand += "\n  " + config::printable(edit.text());
  }
  if (!edited) return recipe.refuse("it cannot be edited safely, since " + edited.error(), by_hand, true);
  recipe.result.text = std::move(*edited);
  return std::move(recipe.result);
}

Rewriting rewrite_token(const std::string& text, const RewriteRequest& request) {
  const auto refuse = [&](const Problem& found) {
    return std::unexpected(Refusal{.problem = {.what = located(request.file, found.what), .fix = found.fix}});
  };
  const auto kubeconfig = open_join_token(text);
  if (!kubeconfig) return refuse(kubeconfig.error());
  auto result = rewrite_yaml(*kubeconfig, request, true);
  if (!result) return result;
  const auto token = seal_join_token(result->text);
  if (!token) return refuse(token.error());
  result->text = result->changes.empty() ? text : *token + text.substr(text.find_last_not_of("\r\n") + 1);
  return result;
}

}  // namespace

Rewriting rewrite(const std::string& text, const RewriteRequest& request) {
  if (config::resembles_token(config::trim(text))) {
    return std::unexpected(Refusal{.problem = {.what = located(request.file, "this is a token of towline's own"),
                                               .fix = "For another address, make another with `towline invite`."}});
  }
  return resembles_join_token(text) ? rewrite_token(text, request) : rewrite_yaml(text, request, false);
}

}  // namespace towline::cluster
