// Sends real traffic from this node to the other nodes and their pods.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/nodes.hpp"
#include "proxy/cluster/doctor/traffic.hpp"
#include "proxy/net/kernel_module.hpp"
#include "proxy/net/network.hpp"

namespace towline::cluster {
namespace {

constexpr std::size_t kMaxNodesTried = 32;
constexpr std::size_t kPodsPerNode = 2;
constexpr std::size_t kMaxDnsPods = 8;

// What became of the packets to one node's pods.
struct Attempt {
  PodNode node;
  std::optional<Delivery> best;  // none if there was no pod to send to
  std::optional<Check> unlisted;
};

// Their pods may drop doctor's packets by design.
std::set<std::string> spaces_with_policies(const Api& api) {
  std::set<std::string> spaces;
  const auto body = parse_json(api.get("/apis/networking.k8s.io/v1/networkpolicies?limit=500").response.body);
  for (const auto& item : member(body, "items")) spaces.insert(text_of(member(item, "metadata", "namespace")));
  return spaces;
}

class PodNetwork {
 public:
  PodNetwork(const Api& api, const NodeList& list) : api_(api), nodes_(read_nodes(api, list)) {
    const auto own = net::list_interfaces().value_or(std::vector<net::Interface>());
    for (const auto& node : nodes_) {
      const auto has_it = [&](const net::Interface& each) { return each.network.address == node.internal; };
      if (self_ == nullptr && can_send_to_pods() && std::ranges::any_of(own, has_it)) {
        self_ = &node;
      } else {
        others_.push_back(node);
      }
    }
    // A node behind a NAT is in another subnet, so those go first where there are too many.
    std::ranges::sort(others_, {}, [&](const PodNode& node) {
      const auto has_it = [&](const net::Interface& each) { return each.network.contains(node.internal); };
      return std::pair(std::ranges::any_of(own, has_it), node.name);
    });
    others_ = at_most(kMaxNodesTried, others_);
  }

  [[nodiscard]] std::vector<Check> check() const {
    if (self_ == nullptr) return nodes_.size() < 2 ? std::vector<Check>() : check_from_outside();
    auto dns = run_async([&] { return check_dns(); });
    auto kubelets = run_async([&] { return check_kubelets(); });
    const auto traffic = check_traffic();
    std::vector<Check> checks;
    for (const auto& each : {check_module(traffic), traffic, std::optional(dns.get()), kubelets.get()}) {
      if (each) checks.push_back(*each);
    }
    return checks;
  }

 private:
  [[nodiscard]] std::vector<Check> check_from_outside() const {
    auto fault = find_unreachable_node(api_, subject_, nodes_, nullptr);
    if (fault) fault->detail += ". DNS queries to a CoreDNS pod there fail too";
    return {fault.value_or(
        subject_.check(Check::Status::unchecked, "not checked: run doctor on a Linux node, to send real traffic"))};
  }

  [[nodiscard]] Attempt send_to(const PodNode& node, const std::set<std::string>& guarded) const {
    if (!node.ready) return {.node = node, .best = std::nullopt, .unlisted = std::nullopt};
    auto pods = list_pods(api_, subject_,
                          "fieldSelector=" + http::percent_encoded("status.phase=Running,spec.nodeName=" + node.name));
    if (!pods) return {.node = node, .best = std::nullopt, .unlisted = pods.error()};
    std::erase_if(*pods, [&](const Pod& pod) { return guarded.contains(pod.space); });
    const auto sent = in_parallel(at_most(kPodsPerNode, *pods),
                                  [&](const Pod& pod) { return send_full_packet(pod.address, api_.deadline); });
    if (sent.empty()) return {.node = node, .best = std::nullopt, .unlisted = std::nullopt};
    return {.node = node, .best = std::ranges::max(sent, {}, &Delivery::result), .unlisted = std::nullopt};
  }

  [[nodiscard]] std::optional<Check> check_traffic() const {
    if (others_.empty()) return std::nullopt;
    auto unreachable = run_async([&] { return find_unreachable_node(api_, subject_, nodes_, self_); });
    const auto guarded = spaces_with_policies(api_);
    const auto attempts = in_parallel(others_, [&](const PodNode& node) { return send_to(node, guarded); });
    const auto has_failed = [](const Attempt& each) {
      return each.best && each.best->result != Delivery::Result::arrived;
    };
    const auto failed = std::ranges::find_if(attempts, has_failed);
    const auto untried = std::ranges::find_if(attempts, [](const Attempt& each) { return !each.best; });
    if (failed == attempts.end() && untried == attempts.end()) return all_arrived(attempts);
    if (auto fault = unreachable.get()) return fault;
    if (failed != attempts.end()) return explain_loss(failed->node, failed->best.value_or(Delivery()));
    if (untried->unlisted) return untried->unlisted;
    return subject_.check(
        Check::Status::unchecked,
        fmt::format("not checked: {} {}", untried->node.name,
                    untried->node.ready ? "has no Ready pod to send to, outside namespaces with a network policy"
                                        : "is not Ready"));
  }

  [[nodiscard]] Check all_arrived(const std::vector<Attempt>& attempts) const {
    std::vector<std::string> parts;
    parts.reserve(attempts.size());
    for (const auto& each : attempts)
      parts.push_back(fmt::format("{} ({} bytes)", each.node.name, each.best.value_or(Delivery()).size));
    const auto news = fmt::format("a full-size packet from {} reached a pod on {}", self_->name, join(parts));
    return others_.size() + 1 == nodes_.size()
               ? subject_.ok(news)
               : subject_.check(Check::Status::unchecked, news + "; the other nodes were not tried");
  }

  [[nodiscard]] Check explain_loss(const PodNode& node, const Delivery& delivery) const {
    if (delivery.result == Delivery::Result::only_small) {
      return subject_.failed(
          fmt::format("small packets reach a pod on {}, but one of {} bytes does not", node.name, delivery.size),
          "A link between them has a smaller MTU, and its ICMP errors do not come back. Let those through, or lower "
          "the MTU of the CNI.");
    }
    const auto detail =
        fmt::format("no packet from {} reaches a pod on {} ({})", self_->name, node.name, delivery.reason);
    if (node.announced != node.internal || self_->announced != self_->internal) {
      const auto& relayed = node.announced != node.internal ? node : *self_;
      if (relayed.can_relay) {
        return subject_.failed(detail, fmt::format("{} announces the relay at {}. Give that --preset vxlan, and let "
                                                   "those UDP ports through its host's firewall.",
                                                   relayed.name, relayed.announced.text()));
      }
    }
    auto fix = fmt::format("Run doctor on {} too, and read the log of the CNI's pod on both nodes.", node.name);
    if (!has_wireguard()) {
      fix += fmt::format("\nIf {} is behind a NAT, the others cannot send to it. {}", self_->name,
                         wireguard_fix(api_, nodes_, *self_, &node));
    }
    return subject_.failed(detail, fix);
  }

  [[nodiscard]] std::optional<Check> check_module(const std::optional<Check>& traffic) const {
    if (self_->cni_module.empty() || !net::can_see_kernel_modules()) return std::nullopt;
    const Subject subject("kernel", {Use::pods});
    const auto needed = fmt::format("{}, which {} needs for its tunnels", self_->cni_module, self_->cni);
    if (net::has_kernel_module(self_->cni_module)) return subject.ok("it has " + needed);
    // Within one subnet, a CNI may do without tunnels.
    return subject.check(
        traffic && traffic->status == Check::Status::failed ? Check::Status::failed : Check::Status::note,
        "it lacks the module " + needed,
        "Boot a kernel that has it. In WSL, that is Microsoft's own; elsewhere, your distribution may "
        "have it in a package of extra modules.");
  }

  [[nodiscard]] Check check_dns() const {
    const Subject subject("DNS", {Use::pods});
    const auto listed = list_pods(api_, subject, "labelSelector=k8s-app%3Dkube-dns", "kube-system");
    if (!listed) return listed.error();
    if (listed->empty()) return subject.note("not checked: no CoreDNS pod is Ready");
    const auto pods = at_most(kMaxDnsPods, *listed);
    auto faults = in_parallel(pods, [&](const Pod& pod) {
      const auto fault = ask_dns(pod.address, api_.deadline);
      return fault.empty() ? "" : fmt::format("{} on {} ({})", pod.address.text(), pod.node, fault);
    });
    std::erase(faults, "");
    if (faults.empty())
      return subject.ok(fmt::format("{0} of {0} CoreDNS pods answer at their own addresses", pods.size()));
    return subject.failed(
        fmt::format("about {} in {} queries from this node's pods fail, since no answer comes from the CoreDNS pod {}",
                    faults.size(), pods.size(), join(faults)),
        "Mend the pod network, if that fails; CoreDNS also runs on a node with the control plane's taint. Otherwise:\n"
        "  kubectl --namespace kube-system logs --selector k8s-app=kube-dns");
  }

  // Only metrics-server needs this way, so a cluster may do without.
  [[nodiscard]] std::optional<Check> check_kubelets() const {
    auto ready = others_;
    std::erase_if(ready, [](const PodNode& node) { return !node.ready; });
    if (ready.empty()) return std::nullopt;
    auto faults = in_parallel(ready, [&](const PodNode& node) {
      const auto outcome = greet_kubelet(node, node.internal, api_.deadline);
      if (outcome.certificate || (node.external && greet_kubelet(node, *node.external, api_.deadline).certificate))
        return std::string();
      return fmt::format("{} ({})", node.name, outcome.heard ? outcome.reason : silence_text(outcome));
    });
    std::erase(faults, "");
    const Subject subject("kubelets");
    if (faults.empty()) return subject.ok(fmt::format("{0} of {0} on other nodes answer from here", ready.size()));
    return subject.note("no answer from " + join(faults) + ", so a metrics-server on this node would not see that one");
  }

  const Api& api_;
  const Subject subject_{kPodNetworkCheck, {Use::pods}};
  const std::vector<PodNode> nodes_;
  const PodNode* self_ = nullptr;  // null unless this host is a node that can send
  std::vector<PodNode> others_;
};

}  // namespace

std::vector<Check> check_pod_network(const Api& api, const NodeList& list) {
  return PodNetwork(api, list).check();
}

}  // namespace towline::cluster
