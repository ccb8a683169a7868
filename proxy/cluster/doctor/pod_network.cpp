#include "proxy/cluster/doctor/pod_network.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "proxy/base/text.hpp"
#include "proxy/kube/objects.hpp"

namespace towline::cluster {
namespace {

constexpr int kPodNodesPerPage = 50;
constexpr std::size_t kMaxPodNodes = 500;
constexpr std::size_t kMaxSubnetsTried = 32;
constexpr std::size_t kTriedPerSubnet = 2;
constexpr std::chrono::seconds kNodeLimit{2};
constexpr std::uint16_t kKubeletPort = 10250;

struct PodNode {
  std::string name;
  IpAddress internal;
  IpAddress announced;  // where the CNI has the other nodes send this one's pod traffic
  std::string cni;      // such as "flannel's vxlan"; empty if the node has no known annotation
};

constexpr std::string_view kFlannelVxlan = "flannel's vxlan";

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
    found.cni = "flannel's " + annotation("flannel.alpha.coreos.com/backend-type");
  } else if (const auto calico = CidrRange::parse(annotation("projectcalico.org/IPv4Address"))) {
    found.announced = calico->address;
    found.cni =
        annotation("projectcalico.org/IPv4VXLANTunnelAddr").empty() ? "Calico's BGP or IP-in-IP" : "Calico's VXLAN";
  }
  return found;
}

// Empty if they cannot be listed. The check of logs and exec says why.
std::vector<PodNode> list_pod_nodes(const Api& api, const Deadline& deadline) {
  std::vector<PodNode> nodes;
  std::string next;
  for (std::size_t seen = 0; seen == 0 || (!next.empty() && seen < kMaxPodNodes); seen += kPodNodesPerPage) {
    const auto list =
        parse_json(api.get("/api/v1/nodes?" + kube::page_query(kPodNodesPerPage, next), deadline).response.body);
    for (const auto& item : member(list, "items")) {
      if (auto node = read_pod_node(item)) nodes.push_back(std::move(*node));
    }
    next = text_of(member(list, "metadata", "continue"));
  }
  if (nodes.size() > 1 && std::ranges::all_of(nodes, &std::string::empty, &PodNode::cni) &&
      api.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-router", deadline).response.status == 200) {
    for (auto& node : nodes) node.cni = "kube-router's BGP and IP-in-IP";
  }
  std::erase_if(nodes, [](const PodNode& node) { return node.cni.empty(); });
  return nodes;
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
  subnets.resize(std::min(subnets.size(), kMaxSubnetsTried));
  std::vector<std::vector<std::future<bool>>> answers;
  for (const auto& members : subnets) {
    auto& pending = answers.emplace_back();
    for (const auto& node : std::span(members).first(std::min(members.size(), kTriedPerSubnet))) {
      pending.push_back(run_async([&] {
        const auto outcome = ask({.address = node.announced, .port = kKubeletPort}, node.announced.text(), "",
                                 deadline.within(kNodeLimit));
        return outcome.stage != http::ExchangeResult::Stage::connecting || outcome.error.kind() == Error::Kind::refused;
      }));
    }
  }
  std::vector<PodNode> hidden;
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    if (std::ranges::none_of(answers[i], [](auto& answer) { return answer.get(); }))
      std::ranges::copy(subnets[i], std::back_inserter(hidden));
  }
  return hidden;
}

std::string pod_network_fix(const Api& api, const PodNode& node, bool address_is_taken) {
  if (node.cni.starts_with("flannel") && node.cni != kFlannelVxlan)
    return "Give flannel the backend vxlan, which can be relayed, and run doctor again.";
  if (node.cni != kFlannelVxlan) {
    return fmt::format("{}\nUse flannel with the backend vxlan{}, or run no pods on that node.",
                       node.cni == "Calico's VXLAN"
                           ? "Calico announces only an address that the node has itself, so not a relay's."
                           : "That cannot be relayed: it routes to the node's own address, and IP-in-IP has no port.",
                       api.advice.distribution == Distribution::k0s ? " (in k0s, with `provider: custom`)" : "");
  }
  const auto relay = address_is_taken ? "ADDRESS" : api.advice.api.address.text();
  const auto start =
      address_is_taken
          ? fmt::format(
                "{} serves a node already. Relay --preset vxlan to {} from another ADDRESS, of a host that is no node",
                api.advice.api.address.text(), node.name)
          : fmt::format("Add --preset vxlan to a route of the relay that leads to {}", node.name);
  if (api.advice.distribution == Distribution::k3s) {
    return fmt::format(
        "{}. Set `flannel-external-ip: true` on the servers, and `node-external-ip: {}` on {}, and restart k3s.", start,
        relay, node.name);
  }
  return fmt::format(
      "{0}. Then have flannel announce that:\n"
      "  kubectl annotate node {1} --overwrite flannel.alpha.coreos.com/public-ip-overwrite={2}\n"
      "  kubectl delete pods --all-namespaces --selector app=flannel --field-selector spec.nodeName={1}",
      start, node.name, relay);
}

std::string names_of(const std::vector<PodNode>& nodes) {
  static constexpr std::size_t kMaxShown = 8;
  std::vector<std::string> names;
  for (const auto& node : std::span(nodes).first(std::min(nodes.size(), kMaxShown)))
    names.push_back(fmt::format("{} ({})", node.name, node.announced.text()));
  return join(names) + (nodes.size() > kMaxShown ? " and more" : "");
}

}  // namespace

std::optional<Check> check_pod_network(const Api& api, const Deadline& deadline) {
  const auto nodes = list_pod_nodes(api, deadline);
  if (nodes.size() < 2) return std::nullopt;
  const auto line = [](Check::Status status, std::string detail, std::string fix = "") {
    return Check{.status = status,
                 .name = "pod network",
                 .detail = std::move(detail),
                 .fix = std::move(fix),
                 .affects = {Use::pods}};
  };
  const auto& relay = api.advice.api.address;
  std::vector<PodNode> relayed;
  std::vector<PodNode> direct;
  std::ranges::partition_copy(nodes, std::back_inserter(relayed), std::back_inserter(direct),
                              [&](const PodNode& node) { return node.announced == relay; });
  if (relayed.size() > 1) {
    const bool host_is_node = std::ranges::count(relayed, relay, &PodNode::internal) > 0;
    return line(Check::Status::failed, fmt::format("{} announce one address", names_of(relayed)),
                host_is_node
                    ? "The relay's host is a node, and has VXLAN's port itself. Relay from a host that is no node."
                    : "One address serves one node. Give the relay's host another, with a route that binds it.");
  }
  const auto hidden = find_hidden(direct, deadline);
  if (hidden.size() == direct.size() && (relayed.empty() || relayed.front().internal != relay))
    return line(Check::Status::note, "not checked: no node's own address answers from here; run doctor on a worker");
  if (!hidden.empty()) {
    return line(Check::Status::failed,
                fmt::format("{} sends pod traffic to {}, which the other nodes cannot reach, as this host cannot",
                            hidden.front().cni, names_of(hidden)),
                pod_network_fix(api, hidden.front(), !relayed.empty()));
  }
  return line(
      Check::Status::ok,
      fmt::format("{} sends pod traffic to addresses that answer from here{}", nodes.front().cni,
                  relayed.empty() || relayed.front().internal == relay
                      ? ""
                      : fmt::format(", and for {} to the relay, which needs --preset vxlan", relayed.front().name)));
}

}  // namespace towline::cluster
