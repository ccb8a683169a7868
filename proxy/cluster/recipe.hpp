#pragma once

#include "proxy/cluster/rewrite.hpp"
#include "proxy/cluster/yaml_edit.hpp"

namespace towline::cluster {

// What has to change in one YAML file. A value that is right already makes no edit.
struct Recipe {
  [[nodiscard]] const yaml::Node& at(const Path& path) const { return node_at(*documents[document], path); }
  [[nodiscard]] bool lists(const Path& path, const std::string& value) const;
  void set(const Path& path, const std::string& value);
  void add(const Path& path, const std::string& value, Edit::Kind where = Edit::Kind::append);
  // For a cluster's own address, which its certificate names by itself, and `names`, which it has besides.
  void move_address(const Path& path, const std::string& port, const Path& names);
  void warn(const std::string& what, std::string fix);
  [[nodiscard]] std::unexpected<Refusal> refuse(const std::string& what, std::string fix, bool by_hand = false) const;

  RewriteRequest request;
  std::vector<yaml::NodePtr> documents;
  std::size_t document = 0;  // the one that is being edited
  std::string appendix;      // a document that the text lacks, and `documents` has
  std::vector<Edit> edits;
  Rewritten result;
};

using Planned = std::expected<void, Refusal>;

// HOST[:PORT] as a file has it, where either may be a variable.
struct Written {
  static Written parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  std::string host;
  std::string port;
};

Planned plan_k0s(Recipe& recipe, bool for_k0sctl);
// Every document of kubeadm's takes part.
Planned plan_kubeadm(Recipe& recipe);
Planned plan_kubeconfig(Recipe& recipe);
Planned plan_join_token(Recipe& recipe);
Planned plan_juju(Recipe& recipe);

}  // namespace towline::cluster
