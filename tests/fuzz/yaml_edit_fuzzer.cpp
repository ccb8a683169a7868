#include <cstdlib>

#include "proxy/cluster/rewrite/yaml_edit.hpp"

// An edit is either refused, or gives YAML that has the new value, or lacks the removed one.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  using namespace towline;
  using cluster::Edit;
  const std::string text(reinterpret_cast<const char*>(data), size);
  if (yaml::parse(text, "").value_or(std::vector<yaml::NodePtr>()).empty()) return 0;
  const Edit removal{.kind = Edit::Kind::remove, .path = {"spec", "address"}};
  if (const auto edited = cluster::apply_edit(text, removal)) {
    const auto documents = yaml::parse(*edited, "");
    if (!documents || cluster::node_at(*documents->at(0), removal.path).kind != yaml::Node::Kind::null) std::abort();
  }
  for (const auto kind : {Edit::Kind::set, Edit::Kind::append, Edit::Kind::prepend}) {
    const Edit edit{.kind = kind, .path = {"spec", kind == Edit::Kind::set ? "address" : "sans"}, .value = "192.0.2.1"};
    const auto edited = cluster::apply_edit(text, edit);
    if (!edited) continue;
    const auto documents = yaml::parse(*edited, "");
    if (!documents) std::abort();
    const auto* node = &cluster::node_at(*documents->at(0), edit.path);
    if (kind != Edit::Kind::set) node = node->items().at(kind == Edit::Kind::append ? node->items().size() - 1 : 0);
    if (node->text != edit.value) std::abort();
  }
  return 0;
}
