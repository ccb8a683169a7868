#include "proxy/cluster/rewrite/rewrite.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "config/tunnel.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/token_text.hpp"
#include "proxy/cluster/rewrite/join_token.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"
#include "proxy/cluster/rewrite/yaml_spaces.hpp"

namespace towline::cluster {
namespace {

using Rewriting = std::expected<Rewritten, RewriteError>;

enum class Document : std::uint8_t {
  other,
  k0s,
  k0sctl,
  kubeadm,
  kubeconfig,
  configmap,
  juju,
  rancher,
  kind,
  talos,
  talosconfig,
  microk8s
};

// Recognises a document that has no apiVersion, by its keys.
Document recognise_by_shape(const yaml::Node& root, const std::string& file) {
  const auto kind = lower(root["kind"].text);
  if (kind == "clusterconfig" || (kind.empty() && !root["spec"]["api"].children.empty())) return Document::k0s;
  // Juju's accounts.yaml and models.yaml have `controllers` too.
  const auto any_entry_has = [](const yaml::Node& mapping, std::string_view key) {
    return std::ranges::any_of(
        mapping.keys(), [&](const std::string& name) { return mapping[name][key].kind != yaml::Node::Kind::null; });
  };
  if (any_entry_has(root["controllers"], "api-endpoints") || any_entry_has(root["controllers"], "uuid"))
    return Document::juju;
  if (any_entry_has(root["contexts"], "endpoints")) return Document::talosconfig;
  if (is_microk8s_launch(root)) return Document::microk8s;
  return kind.empty() && is_rancher_config(root, file) ? Document::rancher : Document::other;
}

Document recognise(const yaml::Node& root, const std::string& file) {
  const auto& version = root["apiVersion"].text;
  const auto kind = lower(root["kind"].text);
  if (version.starts_with("k0sctl.k0sproject.io/")) return Document::k0sctl;
  if (version.starts_with("kubeadm.k8s.io/")) return Document::kubeadm;
  if (version.starts_with("k0s.k0sproject.io/")) return kind.starts_with("cluster") ? Document::k0s : Document::other;
  if (version.starts_with("kind.") && version.contains("k8s.io/") && kind == "cluster") return Document::kind;
  if (is_talos_document(root)) return Document::talos;
  if ((kind == "config" && version == "v1") ||
      (!root["clusters"].children.empty() && (kind.empty() || kind == "config")))
    return Document::kubeconfig;
  if (const auto& name = root["metadata"]["name"].text; kind == "configmap") {
    const auto& held = root["data"][name == "cluster-info" ? "kubeconfig" : "kubeconfig.conf"];
    return (name == "cluster-info" || name.starts_with("kube-proxy")) && !held.text.empty() ? Document::configmap
                                                                                            : Document::other;
  }
  return version.empty() ? recognise_by_shape(root, file) : Document::other;
}

Planned plan_document(RewritePlan& plan, Document kind, bool for_k0sctl) {
  switch (kind) {
    case Document::k0s:
    case Document::k0sctl:
      plan.result.kind = FileKind::k0s;
      return plan_k0s(plan, for_k0sctl);
    case Document::kubeadm:
      plan.result.kind = FileKind::kubeadm;
      return plan_kubeadm(plan);
    case Document::kubeconfig:
      return plan_kubeconfig(plan);
    case Document::configmap:
      return plan_configmap(plan);
    case Document::juju:
      return plan_juju(plan);
    case Document::rancher:
      return plan_rancher(plan);
    case Document::kind:
      return plan_kind(plan);
    case Document::talos:
      return plan_talos(plan);
    case Document::talosconfig:
      return plan_talosconfig(plan);
    case Document::microk8s:
      return plan_microk8s_launch(plan);
    case Document::other:
      break;
  }
  return plan.refuse("this is not a file that towline knows",
                     "Give the configuration of k0s, k0sctl, kubeadm, k3s, RKE2, kind, Talos or microk8s; a kubeconfig "
                     "or a talosconfig;\na k0s join token; or Juju's controllers.yaml.");
}

Planned plan_file(RewritePlan& plan, bool in_token) {
  std::multimap<Document, std::size_t> found;
  for (std::size_t i = 0; i < plan.documents.size(); ++i) {
    const auto kind = recognise(*plan.documents[i], plan.request.file);
    const bool spans_documents = kind == Document::kubeadm || kind == Document::talos;
    if (kind != Document::other && (!spans_documents || !found.contains(kind))) found.emplace(kind, i);
  }
  // Beside a cluster's configuration, a ConfigMap is one of the manifests that come with it.
  if (found.size() > found.count(Document::configmap)) found.erase(Document::configmap);
  // k0sctl merges a ClusterConfig document over its own spec.k0s.config, so that document is the one to edit.
  const bool for_k0sctl = found.contains(Document::k0sctl);
  if (for_k0sctl && found.contains(Document::k0s)) found.erase(found.find(Document::k0sctl));
  if (found.empty() || (in_token && found.begin()->first != Document::kubeconfig))
    return plan_document(plan, Document::other, false);
  if (found.size() > 1) {
    const auto [first, second] = std::minmax(found.begin()->second, found.rbegin()->second);
    return plan.refuse(
        fmt::format("it is ambiguous: documents {} and {} both describe a cluster", first + 1, second + 1),
        "Put them in files of their own.");
  }
  const auto [kind, document] = *found.begin();
  plan.document = document;
  if (!plan.request.context.empty() && kind != Document::kubeconfig && kind != Document::talosconfig)
    return plan.refuse("--context is only for a kubeconfig or a talosconfig, which this is not", "Leave it out.");
  if (!plan.request.controller.empty() && kind != Document::juju)
    return plan.refuse("--controller is only for Juju's controllers.yaml, which this is not", "Leave it out.");
  return in_token ? plan_join_token(plan) : plan_document(plan, kind, for_k0sctl);
}

std::string with_appendix(std::string text, const std::string& appendix) {
  if (appendix.empty()) return text;
  const std::string_view line_end = text.contains("\r\n") ? "\r\n" : "\n";
  if (!text.empty() && !text.ends_with('\n')) text += line_end;
  for (const auto line : split(trim(appendix), '\n')) text += fmt::format("{}{}", line, line_end);
  return text;
}

Rewriting rewrite_yaml(const std::string& given, const RewriteRequest& request, bool in_token) {
  const auto respaced = with_plain_spaces(given, request.file);
  if (!respaced) return std::unexpected(RewriteError{.problem = respaced.error()});
  const auto& [text, first_respaced] = *respaced;
  auto documents = yaml::parse(text, request.file);
  if (!documents) return std::unexpected(RewriteError{.problem = documents.error()});
  RewritePlan plan;
  plan.request = request;
  plan.documents = std::move(*documents);
  // Accept an empty config.yaml: k3s and RKE2 are installed without one, so the user may have just created it.
  if (plan.documents.empty() && is_rancher_config(yaml::Node(), request.file)) {
    plan.appendix = "tls-san+:";  // the `+` form works in a drop-in file too
    plan.documents = yaml::parse(plan.appendix, "").value_or(plan.documents);
  }
  if (first_respaced != 0) {
    plan.result.changes.emplace_back("replace no-break spaces by spaces");
    plan.warn(fmt::format("no-break spaces (U+00A0), first on line {}, are replaced by spaces", first_respaced),
              "YAML does not count them as spaces. They come with text that is copied from a web page.");
  }
  if (const auto planned = plan_file(plan, in_token); !planned) return std::unexpected(planned.error());
  auto edited = plan.apply(with_appendix(text, plan.appendix));
  if (!edited) return std::unexpected(edited.error());
  plan.result.text = std::move(*edited);
  return std::move(plan.result);
}

Rewriting rewrite_token(const std::string& text, const RewriteRequest& request) {
  const auto refuse = [&](const Problem& found) {
    return std::unexpected(RewriteError{.problem = {.what = located(request.file, found.what), .fix = found.fix}});
  };
  const auto kubeconfig = decode_join_token(text);
  if (!kubeconfig) return refuse(kubeconfig.error());
  auto result = rewrite_yaml(*kubeconfig, request, true);
  if (!result) return result;
  const auto token = encode_join_token(result->text);
  if (!token) return refuse(token.error());
  result->text = result->changes.empty() ? text : *token + text.substr(text.find_last_not_of("\r\n") + 1);
  return result;
}

}  // namespace

Rewriting rewrite(const std::string& text, const RewriteRequest& request) {
  if (resembles_token(trim(text))) {
    return std::unexpected(
        RewriteError{.problem = {.what = located(request.file, "this is a token of towline's own"),
                                 .fix = "For another address, make another with `towline invite`."}});
  }
  if (auto result = rewrite_microk8s_template(text, request)) return std::move(*result);
  return resembles_join_token(text) ? rewrite_token(text, request) : rewrite_yaml(text, request, false);
}

}  // namespace towline::cluster
