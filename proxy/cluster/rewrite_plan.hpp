#pragma once

#include <functional>

#include "proxy/cluster/rewrite.hpp"
#include "proxy/cluster/yaml_edit.hpp"

namespace towline::cluster {

using Planned = std::expected<void, RewriteError>;

// What has to change in one YAML file. A value that is right already makes no edit.
struct RewritePlan {
  [[nodiscard]] const yaml::Node& at(const Path& path) const { return node_at(*documents[document], path); }
  [[nodiscard]] bool lists(const Path& path, const std::string& value) const;
  void set(const Path& path, const std::string& value);
  void add(const Path& path, const std::string& value, Edit::Kind where = Edit::Kind::append);
  // For a cluster's own address, which its certificate names by itself, and `names`, which it has besides.
  void move_address(const Path& path, const std::string& port, const Path& names);
  // Sets the host of an https:// URL, and its port if one is given. Returns the host that it had.
  std::expected<std::string, RewriteError> move_url(const Path& path, std::optional<std::uint16_t> port);
  // For the address that an API server advertises, which must be an IP address: for a name, it only warns.
  void advertise(const Path& path);
  // For a cluster whose Endpoints always have the API server's own port.
  void warn_unless_port_is(std::uint16_t own);
  // For a value that is YAML itself, which `plan` gets as a file of its own.
  Planned edit_embedded(const Path& path, const std::function<Planned(RewritePlan&)>& plan);
  // `text` with the edits made.
  [[nodiscard]] std::expected<std::string, RewriteError> apply(const std::string& text) const;
  // For a name that the user has chosen, or the file itself, which is not among the `known`.
  [[nodiscard]] std::unexpected<RewriteError> none_chosen(std::string_view what, const std::string& name,
                                                          const std::vector<std::string>& known) const;
  void warn(const std::string& what, std::string fix);
  [[nodiscard]] std::unexpected<RewriteError> refuse(const std::string& what, std::string fix,
                                                     bool by_hand = false) const;

  RewriteRequest request;
  std::vector<yaml::NodePtr> documents;
  std::size_t document = 0;  // the one that is being edited
  std::string appendix;      // a document that the text lacks, and `documents` has
  std::vector<Edit> edits;
  Rewritten result;
};

// HOST[:PORT] as a file has it, where either may be a variable.
struct HostPortText {
  static HostPortText parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  std::string host;
  std::string port;
};

Planned plan_k0s(RewritePlan& recipe, bool for_k0sctl);
// Every document of kubeadm's takes part.
Planned plan_kubeadm(RewritePlan& recipe);
Planned plan_kubeconfig(RewritePlan& recipe);
Planned plan_join_token(RewritePlan& recipe);
Planned plan_juju(RewritePlan& recipe);
// cluster-info or kube-proxy, as kubectl prints it.
Planned plan_configmap(RewritePlan& recipe);
Planned plan_kind(RewritePlan& recipe);

// The config.yaml of k3s or RKE2, which does not say what it is. `file` is its path.
bool is_rancher_config(const yaml::Node& root, const std::string& file);
Planned plan_rancher(RewritePlan& recipe);

bool is_talos_document(const yaml::Node& root);
// Every document of Talos's takes part.
Planned plan_talos(RewritePlan& recipe);
Planned plan_talosconfig(RewritePlan& recipe);

bool is_microk8s_launch(const yaml::Node& root);
Planned plan_microk8s_launch(RewritePlan& recipe);
// csr.conf.template, which is OpenSSL's format and not YAML. Nothing if `text` is not that.
std::optional<Rewritten> rewrite_microk8s_template(const std::string& text, const RewriteRequest& request);

}  // namespace towline::cluster
