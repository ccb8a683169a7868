// Checks the addresses to which the CNI sends pod traffic.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/checks.hpp"
#include "proxy/kube/objects.hpp"

namespace towline::cluster {
namespace {

constexpr std::size_t kMaxSubnetsTried = 32;
constexpr std::size_t kTriedPerSubnet = 2;
constexpr std::chrono::seconds kNodeLimit{2};
constexpr std::uint16_t kKubeletPort = 10250;

// How a CNI carries pod traffic between nodes. Only flannel's VXLAN can be relayed.
enum class Carrier : std::uint8_t { flannel_vxlan, flannel_other, calico_vxlan, routed };

struct PodNode {
  std::string name;
  IpAddress internal;
  IpAddress announced;  // where the CNI has the other nodes send this one's pod traffic
  std::string cni;      // such as "flannel's vxlan"; empty if the node has no known annotation
  Carrier carrier = Carrier::routed;
};

std::optional<PodNode> read_pod_node(const Json& node) {
  const auto annotation = [&](const char* key) { return text_of(member(node, "metadata", "annotations", key)); };
  const auto& addresses = member(node, "status", "addresses");
  const auto own =
      std::ranges::find_if(addresses, [](const Json& each) { return member(each, "type") == "InternalIP"; });
  const auto internal = own == addresses.end() ? std::nullopt : IpAddress::parse(text_of(member(*own, "address")));
  if (!internal || !kube::is_ready(node)) return std::nullopt;
  PodNode found{
      .name = text_of(member(node, "metadata", "name")), .internal = *internal, .announced = *internal, .cni = ""};
  // The name goes into commands.
  if (found.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") != std::string::npos) found.name = "NODE";
  if (const auto flannel = IpAddress::parse(annotation("flannel.alpha.coreos.com/public-ip"))) {
    found.announced = *flannel;
    const auto backend = annotation("flannel.alpha.coreos.com/backend-type");
    found.cni = "flannel's " + backend;
    found.carrier = backend == "vxlan" ? Carrier::flannel_vxlan : Carrier::flannel_other;
  } else if (const auto calico = CidrRange::parse(annotation("projectcalico.org/IPv4Address"))) {
    found.announced = calico->address;
    const bool vxlan = !annotation("projectcalico.org/IPv4VXLANTunnelAddr").empty();
    found.cni = vxlan ? "Calico's VXLAN" : "Calico's BGP or IP-in-IP";
    found.carrier = vxlan ? Carrier::calico_vxlan : Carrier::routed;
  }
  return found;
}

// The ready nodes whose CNI is known.
std::vector<PodNode> read_pod_nodes(const Api& api, const NodeList& list) {
  std::vector<PodNode> nodes;
  for (const auto& item : list.nodes) {
    if (auto node = read_pod_node(item)) nodes.push_back(std::move(*node));
  }
  if (nodes.size() > 1 && std::ranges::all_of(nodes, &std::string::empty, &PodNode::cni) &&
      api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-router").response.status == 200) {
    for (auto& node : nodes) node.cni = "kube-router's BGP and IP-in-IP";
  }
  std::erase_if(nodes, [](const PodNode& node) { return node.cni.empty(); });
  return nodes;
}

bool is_reached(const PodNode& node, const Deadline& deadline) {
  const auto outcome =
      ask({.address = node.announced, .port = kKubeletPort}, node.announced.text(), "", deadline.within(kNodeLimit));
  return outcome.stage != http::ExchangeResult::Stage::connecting || outcome.error.kind() == Error::Kind::refused;
}

// The nodes of the subnets in which none answers. A NAT hides a whole subnet, where a firewall may hide one port.
std::vector<PodNode> find_hidden(const std::vector<PodNode>& nodes, const Deadline& deadline) {
  std::map<std::vector<std::uint8_t>, std::vector<PodNode>> by_prefix;
  for (const auto& node : nodes) {
    const auto prefix = node.announced.bytes().first(node.announced.is_v4() ? 3 : 8);
    by_prefix[{prefix.begin(), prefix.end()}].push_back(node);
  }
  std::vector<std::vector<PodNode>> subnets;
  subnets.reserve(by_prefix.size());
  for (auto& [prefix, members] : by_prefix) subnets.push_back(std::move(members));
  std::ranges::sort(subnets, {}, &std::vector<PodNode>::size);  // a node behind a NAT is alone in its subnet
  const auto if_hidden = [&](const std::vector<PodNode>& members) {
    const auto reached =
        in_parallel(at_most(kTriedPerSubnet, members), [&](const PodNode& node) { return is_reached(node, deadline); });
    return std::ranges::count(reached, true) == 0 ? members : std::vector<PodNode>();
  };
  std::vector<PodNode> hidden;
  for (const auto& members : in_parallel(at_most(kMaxSubnetsTried, subnets), if_hidden))
    hidden.insert(hidden.end(), members.begin(), members.end());
  return hidden;
}

std::string pod_network_fix(const Api& api, const PodNode& node, bool address_is_taken) {
  if (node.carrier == Carrier::flannel_other)
    return "Give flannel the backend vxlan, which can be relayed, and run doctor again.";
  if (node.carrier != Carrier::flannel_vxlan) {
    return fmt::format("{}\nUse flannel with the backend vxlan{}, or run no pods on that node.",
                       node.carrier == Carrier::calico_vxlan
                           ? "Calico announces only an address that the node has itself, so not a relay's."
                           : "That cannot be relayed: it routes to the node's own address, and IP-in-IP has no port.",
                       api.distribution->cni_remark);
  }
  const auto relay = api.relay.api.address.text();
  if (address_is_taken) {
    return fmt::format(
        "{} serves a node already. Relay --preset vxlan to {} from another ADDRESS, of a host that is no node. {}",
        relay, node.name, api.distribution->flannel_fix(node.name, "ADDRESS"));
  }
  return fmt::format("Add --preset vxlan to a route of the relay that leads to {}. {}", node.name,
                     api.distribution->flannel_fix(node.name, relay));
}

std::string names_of(const std::vector<PodNode>& nodes) {
  static constexpr std::size_t kMaxShown = 8;
  std::vector<std::string> names;
  for (const auto& node : at_most(kMaxShown, nodes))
    names.push_back(fmt::format("{} ({})", node.name, node.announced.text()));
  return join(names) + (nodes.size() > kMaxShown ? " and more" : "");
}

}  // namespace

std::optional<Check> check_pod_network(const Api& api, const NodeList& list) {
  const auto nodes = read_pod_nodes(api, list);
  if (nodes.size() < 2) return std::nullopt;
  const Subject subject("pod network", {Use::pods});
  const auto& relay = api.relay.api.address;
  std::vector<PodNode> relayed;
  std::vector<PodNode> direct;
  std::ranges::partition_copy(nodes, std::back_inserter(relayed), std::back_inserter(direct),
                              [&](const PodNode& node) { return node.announced == relay; });
  if (relayed.size() > 1) {
    const bool host_is_node = std::ranges::count(relayed, relay, &PodNode::internal) > 0;
    return subject.failed(
        fmt::format("{} announce one address", names_of(relayed)),
        host_is_node ? "The relay's host is a node, and has VXLAN's port itself. Relay from a host that is no node."
                     : "One address serves one node. Give the relay's host another, with a route that binds it.");
  }
  const auto hidden = find_hidden(direct, api.deadline);
  if (hidden.size() == direct.size() && (relayed.empty() || relayed.front().internal != relay))
    return subject.note("not checked: no node's own address answers from here; run doctor on a worker");
  if (!hidden.empty()) {
    return subject.failed(
        fmt::format("{} sends pod traffic to {}, which the other nodes cannot reach, as this host cannot",
                    hidden.front().cni, names_of(hidden)),
        pod_network_fix(api, hidden.front(), !relayed.empty()));
  }
  return subject.ok(
      fmt::format("{} sends pod traffic to addresses that answer from here{}", nodes.front().cni,
                  relayed.empty() || relayed.front().internal == relay
                      ? ""
                      : fmt::format(", and for {} to the relay, which needs --preset vxlan", relayed.front().name)));
}

}  // namespace towline::cluster
