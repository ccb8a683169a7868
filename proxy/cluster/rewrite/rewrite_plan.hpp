#pragma once

#include <functional>

#include "proxy/cluster/rewrite/rewrite.hpp"
#include "proxy/cluster/rewrite/yaml_edit.hpp"

namespace towline::cluster {

using Planned = std::expected<void, RewriteError>;

// What has to change in one YAML file. A value that is right already makes no edit.
struct RewritePlan {
  [[nodiscard]] const yaml::Node& at(const Path& path) const { return node_at(*documents[document], path); }
  [[nodiscard]] bool lists(const Path& path, const std::string& value) const;
  void set(const Path& path, const std::string& value);
  void remove(const Path& path);
  void add(const Path& path, const std::string& value, Edit::Kind where = Edit::Kind::append);
  // Sets the cluster's address at `path` to the relay, and adds the relay to `names`, the certificate's extra names.
  void move_address(const Path& path, const std::string& port, const Path& names);
  // Adds the cluster's `old` host to `names`. Joined nodes still dial it, and the next certificate would lack it.
  void keep_certified(const std::string& old, const Path& names);
  // Sets the host of an https:// URL to the relay, and its port if one is given. Returns the old host.
  std::expected<std::string, RewriteError> move_url(const Path& path, std::optional<std::uint16_t> port);
  // Sets the API server's advertise address at `path`. That must be an IP address, so for a host name it only warns.
  void advertise(const Path& path);
  // Warns if the relay's port is not `own`. It is for clusters whose Endpoints always have the API server's own port.
  void warn_unless_port_is(std::uint16_t own);
  // Edits the string at `path`, which holds a YAML document itself. `plan` gets that as a file of its own.
  Planned edit_embedded(const Path& path, const std::function<Planned(RewritePlan&)>& make_plan);
  // `text` with the edits made.
  [[nodiscard]] std::expected<std::string, RewriteError> apply(const std::string& text) const;
  // The error for a context or controller `name` that is empty or not among the `known`. The name comes from a flag, or
  // is the file's current one.
  [[nodiscard]] std::unexpected<RewriteError> none_chosen(std::string_view what, const std::string& name,
                                                          const std::vector<std::string>& known) const;
  void warn(const std::string& what, std::string fix);
  [[nodiscard]] std::unexpected<RewriteError> refuse(const std::string& what, std::string fix,
                                                     bool by_hand = false) const;

  RewriteRequest request;
  std::vector<yaml::NodePtr> documents;
  std::size_t document = 0;  // the one that is being edited
  std::string appendix;      // a new document to append to the text; `documents` has it already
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

Planned plan_k0s(RewritePlan& plan, bool for_k0sctl);
// Lets a controller in WSL start under any address. `spec` is the path of the ClusterConfig's.
void plan_k0s_in_wsl(RewritePlan& plan, const Path& spec);
// Whether this entry of k0sctl's spec.hosts runs with --single.
bool is_single_k0s(const yaml::Node& host);
// Plans across all of the file's kubeadm documents, not only the current one.
Planned plan_kubeadm(RewritePlan& plan);
Planned plan_kubeconfig(RewritePlan& plan);
Planned plan_join_token(RewritePlan& plan);
Planned plan_juju(RewritePlan& plan);
// Plans for the ConfigMap cluster-info or kube-proxy, as kubectl prints it.
Planned plan_configmap(RewritePlan& plan);
Planned plan_kind(RewritePlan& plan);

// Whether this is the config.yaml of k3s or RKE2. That does not declare its kind, so its keys and its path, `file`,
// decide.
bool is_rancher_config(const yaml::Node& root, const std::string& file);
Planned plan_rancher(RewritePlan& plan);

bool is_talos_document(const yaml::Node& root);
// Plans across all of the file's Talos documents, not only the current one.
Planned plan_talos(RewritePlan& plan);
Planned plan_talosconfig(RewritePlan& plan);

bool is_microk8s_launch(const yaml::Node& root);
Planned plan_microk8s_launch(RewritePlan& plan);
// Rewrites microk8s's csr.conf.template, which is in OpenSSL's format, not YAML. Returns nullopt for any other text.
std::optional<Rewritten> rewrite_microk8s_template(const std::string& text, const RewriteRequest& request);

}  // namespace towline::cluster
