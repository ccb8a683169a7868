#include "proxy/cluster/doctor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "config/text.hpp"
#include "proxy/cluster/advertised.hpp"
#include "proxy/cluster/ports.hpp"
#include "proxy/cluster/verdicts.hpp"
#include "proxy/io/network.hpp"
#include "proxy/kube/json.hpp"

namespace towline::cluster {
namespace {

constexpr std::chrono::seconds kWholeLimit{9};
constexpr std::chrono::seconds kNameLimit{4};
constexpr std::chrono::seconds kVersionLimit{1};
constexpr std::size_t kMostAddresses = 8;

class Doctor {
 public:
  explicit Doctor(const Examination& examination) : given_(examination), ports_(examination.ports) {
    remedies_.host = given_.host;
    remedies_.distribution = given_.expected;
    report_.address = given_.host;
  }

  Report run() {
    if (resolve_name()) {
      probe_ports();
      judge();
    }
    report_.distribution = distribution_name(remedies_.distribution);
    list_blind_spots();
    return report_;
  }

 private:
  bool resolve_name() {
    const auto found = io::resolve(given_.host, kNameLimit);
    if (!found) {
      add({.status = Check::Status::failed,
           .name = "name",
           .detail = fmt::format("{} does not resolve: {}", given_.host, found.error()),
           .fix = "Check the spelling, add the name to DNS or to each worker's hosts file, or use the relay's IP "
                  "address."});
      return false;
    }
    addresses_ = *found;
    const bool cut = addresses_.size() > kMostAddresses;
    if (cut) addresses_.resize(kMostAddresses);
    if (!config::IpAddress::parse(given_.host)) {
      add({.status = Check::Status::ok,
           .name = "name",
           .detail = fmt::format("{} is {}{}", given_.host, config::list_text(addresses_),
                                 cut ? ", and more that are not tried" : ""),
           .fix = ""});
    }
    return true;
  }

  std::vector<std::future<Probe>> start_probes(const Port& port) {
    std::vector<std::future<Probe>> started;
    started.reserve(addresses_.size());
    for (const auto& address : addresses_) {
      started.push_back(beside([this, port, address] {
        auto found = probe({.address = address, .port = port.map.listen}, given_.host, port.role, deadline_);
        // It need not wait for the ports that stay silent.
        if (found.role == Role::api && found.outcome.done() && found.outcome.certificate && !api_found_.exchange(true))
          look_into_api(found.to, *found.outcome.certificate);
        return found;
      }));
    }
    return started;
  }

  void look_into_api(const config::Endpoint& at, const tls::Certificate& certificate) {
    const auto version = ask(at, given_.host, "/version", deadline_.within(kVersionLimit)).response.body;
    const auto seen =
        recognise_distribution(certificate, kube::text_of(kube::member(kube::parse_json(version), "gitVersion")));
    if (seen != Distribution::unknown) remedies_.distribution = seen;
    remedies_.api = at;
    if (remedies_.distribution == Distribution::k0s &&
        std::ranges::count(given_.ports, Role::konnectivity, &Port::role) == 0)
      unasked_ = start_probes(kKonnectivity);
    if (!is_in_date(certificate)) return;
    inside_ = check_advertised({.remedies = remedies_,
                                .certificate = certificate,
                                .kubeconfig = given_.kubeconfig,
                                .on_relay_host = given_.on_relay_host},
                               deadline_);
  }

  void probe_ports() {
    const auto collect = [this](std::vector<std::future<Probe>>& pending) {
      auto& results = probes_.emplace_back();
      for (auto& each : pending) results.push_back(each.get());
    };
    std::vector<std::vector<std::future<Probe>>> started;
    started.reserve(ports_.size());
    for (const auto& port : ports_) started.push_back(start_probes(port));
    for (auto& pending : started) collect(pending);
    if (unasked_.empty()) return;
    ports_.push_back(kKonnectivity);
    collect(unasked_);
  }

  void judge() {
    const auto heard = [](const std::vector<Probe>& port) {
      return std::ranges::any_of(port, [](const Probe& each) { return each.outcome.heard; });
    };
    const bool anything = std::ranges::any_of(probes_, heard);
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      const auto role = ports_[i].role;
      // With nothing there at all, the first port stands for them all. konnectivity is no use without its API.
      const bool required = !given_.default_ports || (!anything && i == 0) ||
                            (role == Role::konnectivity && remedies_.distribution == Distribution::k0s) ||
                            (role == Role::api && (given_.kubeconfig || heard(probes_[1])));
      add(judge_port(ports_[i].map.listen, probes_[i], required, remedies_.distribution));
    }
    if (remedies_.api.port == 0) remedies_.api.port = kApiPort;
    for (const auto& port : probes_) {
      for (const auto& [to, role, outcome] : port) {
        if (!outcome.certificate || role == Role::other) continue;
        for (auto& check : judge_certificate(*outcome.certificate, role, remedies_)) add(std::move(check));
      }
    }
    for (auto& check : inside_) add(std::move(check));
    if (given_.kubeconfig && !api_found_ && report_.ok()) {
      add({.status = Check::Status::failed,
           .name = "kubeconfig",
           .detail = "no Kubernetes API is on these ports, so nothing was checked with it",
           .fix = "Name the API's port. One that looks like something else is given as -p PORT:6443."});
    }
  }

  // k0s shows one certificate on three ports.
  void add(Check check) {
    if (std::ranges::count(report_.checks, check) == 0) report_.checks.push_back(std::move(check));
  }

  void list_blind_spots() {
    report_.not_checked = {"the CNI", "pod-to-pod traffic", "the kubelet's own state"};
    if (api_found_ && !given_.kubeconfig)
      report_.not_checked.emplace_back(
          "without --kubeconfig, the CA, kube-proxy's configuration and the kubernetes Endpoints");
    if (given_.on_relay_host)
      report_.not_checked.emplace_back("firewalls, for which run `towline doctor` on another host");
  }

  static constexpr Port kKonnectivity{.map = {.listen = kKonnectivityPort, .target = std::nullopt},
                                      .role = Role::konnectivity};

  const Examination& given_;
  const Deadline deadline_{kWholeLimit};
  std::vector<config::IpAddress> addresses_;
  std::vector<Port> ports_;
  std::vector<std::vector<Probe>> probes_;  // by port, then by address
  Report report_;
  // The one probe that sets the flag owns the rest until it is collected.
  std::atomic<bool> api_found_ = false;
  Remedies remedies_;
  std::vector<std::future<Probe>> unasked_;
  std::vector<Check> inside_;
};

}  // namespace

Report examine(const Examination& examination) {
  return Doctor(examination).run();
}

}  // namespace towline::cluster
