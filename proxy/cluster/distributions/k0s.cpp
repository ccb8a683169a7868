// Makes the configuration of a k0s controller outlast its address, which WSL changes when it restarts.
//
// etcd records its peerAddress at the first start, and k0s ends with "peer not found" under any other. A file does not
// show whether k0s has run, so that address is never changed. It becomes a mere name, and etcd listens on any address.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "proxy/base/encoding.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster {
namespace {

constexpr const char* kListenKey = "listen-peer-urls";
// Not loopback, which would cut off other controllers. etcd demands a certificate of its own CA there.
constexpr const char* kAnyAddress = "https://0.0.0.0:2380";

// The address in `node`, unless that is loopback, which never changes.
std::optional<IpAddress> changeable(const yaml::Node& node) {
  const auto address = IpAddress::parse(node.text);
  return address && !address->is_loopback() ? address : std::nullopt;
}

class GuestPlanner {
 public:
  GuestPlanner(RewritePlan& plan, const Path& spec)
      : plan_(plan), api_(spec / "api"), storage_(spec / "storage"), etcd_(storage_ / "etcd") {
    for (std::size_t document = 0; document < plan.documents.size(); ++document) {
      const auto hosts = (*plan.documents[document])["spec"]["hosts"].items();
      for (std::size_t i = 0; i < hosts.size(); ++i) {
        if ((*hosts[i])["role"].text != "worker")
          controllers_.push_back({.document = document, .index = i, .node = hosts[i]});
      }
    }
  }

  void run() {
    if (!is_for_guest()) {
      warn_if_tied();
      return;
    }
    free_api();
    if (!runs_etcd()) return;
    if (controllers_.empty() && plan_.at(storage_).children.empty()) {
      // Any key under `storage` would move a controller that runs with --single from kine to an empty etcd.
      plan_.warn("it does not say which storage k0s has, and etcd does not start once WSL has changed the address",
                 "Unless k0s runs with --single, add `storage: {type: etcd}` under spec, and run this again.");
      return;
    }
    if (controllers_.empty() && !peer().text.empty() && !changeable(peer())) return;
    if (plan_.at(etcd_ / "extraArgs" / kListenKey).text.empty())
      plan_.set(etcd_ / "extraArgs" / kListenKey, kAnyAddress);
    if (controllers_.empty() && peer().text.empty()) pin_peer(first_address());
    if (controllers_.size() == 1) pin_for_k0sctl(controllers_.front());
  }

 private:
  // An entry of k0sctl's spec.hosts.
  struct Host {
    [[nodiscard]] const yaml::Node& address() const {
      const auto& ssh = (*node)["ssh"]["address"];
      return ssh.text.empty() ? (*node)["openSSH"]["address"] : ssh;
    }

    std::size_t document;
    std::size_t index;
    const yaml::Node* node;
  };

  [[nodiscard]] const yaml::Node& peer() const { return plan_.at(etcd_ / "peerAddress"); }

  [[nodiscard]] bool is_own(const yaml::Node& node) const {
    const auto address = changeable(node);
    return address && std::ranges::count(plan_.request.wsl_addresses, *address) > 0;
  }

  // WSL is also a workstation, where people edit the files of other machines.
  [[nodiscard]] bool is_for_guest() const {
    const auto& request = plan_.request;
    if (request.for_wsl) return true;
    if (request.wsl_addresses.empty()) return false;
    std::error_code ignored;
    return std::filesystem::absolute(to_path(request.file), ignored).parent_path() == "/etc/k0s" || is_own(peer()) ||
           is_own(plan_.at(api_ / "address")) || std::ranges::any_of(controllers_, [this](const Host& host) {
             return (*host.node)["localhost"]["enabled"].is_true() || is_own(host.address());
           });
  }

  [[nodiscard]] bool runs_etcd() const {
    const auto& type = plan_.at(storage_ / "type").text;
    const auto is_single = [](const Host& host) { return is_single_k0s(*host.node); };
    if (type.empty() && plan_.at(etcd_).children.empty() && std::ranges::any_of(controllers_, is_single)) return false;
    return type != "kine" && plan_.at(etcd_ / "externalCluster").children.empty();
  }

  // What k0s takes where the file names no address. It is known only in the guest.
  [[nodiscard]] std::optional<IpAddress> first_address() const {
    const auto& all = plan_.request.wsl_addresses;
    const auto first = std::ranges::find_if(all, [](const auto& each) { return each.is_v4() && !each.is_loopback(); });
    return first == all.end() ? std::nullopt : std::optional(*first);
  }

  // The controller's own address in api.address. That key may instead have the relay's, or be about to get it.
  [[nodiscard]] std::optional<IpAddress> api_address() const {
    const auto path = api_ / "address";
    const auto address = changeable(plan_.at(path));
    const bool is_relay = std::ranges::count(plan_.edits, path, &Edit::path) > 0 ||
                          address == IpAddress::parse(plan_.request.address.host);
    return is_relay ? std::nullopt : address;
  }

  // k0s checks its API server's health at api.address. Without that key, it finds its address at each start.
  void free_api() {
    const auto address = api_address();
    if (!address) return;
    if (!plan_.at(api_ / "onlyBindToAddress").is_true()) {
      plan_.remove(api_ / "address");
      // k0s certifies the guest's own addresses unasked.
      if (!is_own(plan_.at(api_ / "address"))) plan_.keep_certified(address->text(), api_ / "sans");
      return;
    }
    plan_.warn(fmt::format("the API binds only {}, and will not start once WSL has changed that", address->text()),
               "Remove onlyBindToAddress, and run this again.");
  }

  void pin_peer(const std::optional<IpAddress>& address) {
    if (address) {
      plan_.set(etcd_ / "peerAddress", address->text());
      return;
    }
    plan_.warn("it has no storage.etcd.peerAddress, so k0s will not start once WSL has changed the guest's address",
               "Set that to the address that `k0s etcd member-list` shows, or for a new cluster to the guest's.");
  }

  // At each apply, k0sctl writes the host's privateAddress as the peerAddress. Where it dials the host's only address,
  // there is none, and it then writes that address, but only over a peerAddress that the file has.
  void pin_for_k0sctl(const Host& host) {
    if (!(*host.node)["privateAddress"].text.empty()) return;
    const auto dialled = changeable(host.address());
    const auto member = dialled && peer().text.empty() ? first_address() : dialled;
    // A host that is also a worker gets its privateAddress as the node's address, which has to be a current one.
    if (member && (*host.node)["role"].text == "controller") {
      const auto edited = std::exchange(plan_.document, host.document);
      plan_.set({"spec", "hosts", host.index, "privateAddress"}, member->text());
      plan_.document = edited;
      return;
    }
    if (dialled && peer().text.empty() && (!member || member == dialled)) pin_peer(member);
    plan_.warn("a `k0sctl apply` after WSL has changed the guest's address gives etcd a peerAddress that stops k0s",
               "After such an apply, put the old one back in the guest's /etc/k0s/k0s.yaml.");
  }

  void warn_if_tied() {
    const auto wsl = CidrRange::parse("172.16.0.0/12");
    const bool etcd_is_tied = runs_etcd() && plan_.at(etcd_ / "extraArgs" / kListenKey).text.empty();
    auto address = api_address();
    if (!address && etcd_is_tied) address = changeable(peer());
    if (!address || !wsl || !wsl->contains(*address)) return;
    plan_.warn(fmt::format("k0s is tied to {}, and will not start if that address changes, as it does in WSL",
                           address->text()),
               "For a controller in WSL, run this in the guest, on its /etc/k0s/k0s.yaml.");
  }

  RewritePlan& plan_;
  Path api_;
  Path storage_;
  Path etcd_;
  std::vector<Host> controllers_;  // empty unless the file is k0sctl's
};

}  // namespace

void plan_k0s_in_wsl(RewritePlan& plan, const Path& spec) {
  GuestPlanner(plan, spec).run();
}

}  // namespace towline::cluster
