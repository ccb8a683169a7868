#include "proxy/cluster/doctor/doctor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cluster/doctor/advertised.hpp"
#include "proxy/cluster/doctor/kubelets.hpp"
#include "proxy/cluster/doctor/pod_network.hpp"
#include "proxy/cluster/doctor/verdicts.hpp"
#include "proxy/net/network.hpp"

namespace towline::cluster {
namespace {

constexpr std::chrono::seconds kWholeLimit{9};
constexpr std::chrono::seconds kNameLimit{4};
constexpr std::chrono::seconds kVersionLimit{1};
constexpr std::size_t kMaxAddresses = 8;

using Verdict = UseState::Verdict;

// A port, and its probes at each of the name's addresses.
struct ProbedPort {
  [[nodiscard]] std::vector<Probe> results() const {
    std::vector<Probe> all;
    all.reserve(probes.size());
    for (const auto& each : probes) all.push_back(each.get());
    return all;
  }

  [[nodiscard]] bool heard() const {
    return std::ranges::any_of(probes, [](const auto& each) { return each.get().outcome.heard; });
  }

  ControllerPort port;
  bool guessed = false;  // the user did not ask for it, and the cluster is not known to need it
  std::vector<std::shared_future<Probe>> probes;
};

std::string version_in(const http::ExchangeResult& outcome) {
  return text_of(member(parse_json(outcome.response.body), "gitVersion"));
}

class Doctor {
 public:
  explicit Doctor(const DoctorOptions& options)
      : given_(options), prefix_(given_.kubeconfig ? given_.kubeconfig->server.prefix : "") {
    advice_.host = given_.host;
    advice_.distribution = given_.expected;
    advice_.api.port = kApiPort;
    report_.address = given_.host;
  }

  Report run() {
    if (resolve_name()) {
      start_probes();
      find_api();
      if (api_) check_through_api(*api_);
      drop_wrong_guesses();
      judge();
      list_uses();
    }
    report_.distribution = distribution_name(advice_.distribution);
    list_unchecked();
    report_.conclude(given_.wanted);
    return report_;
  }

 private:
  bool resolve_name() {
    const auto found = net::resolve(given_.host, kNameLimit);
    if (!found) {
      add({.status = Check::Status::failed,
           .name = "name",
           .detail = fmt::format("{} does not resolve: {}", given_.host, found.error()),
           .fix = "Check the spelling, add the name to DNS or to each worker's hosts file, or use the relay's IP "
                  "address.",
           .affects = {}});
      return false;
    }
    addresses_ = *found;
    const bool cut = addresses_.size() > kMaxAddresses;
    if (cut) addresses_.resize(kMaxAddresses);
    if (!IpAddress::parse(given_.host)) {
      add({.status = Check::Status::ok,
           .name = "name",
           .detail = fmt::format("{} is {}{}", given_.host, list_text(addresses_),
                                 cut ? ", and more that are not tried" : ""),
           .fix = "",
           .affects = {}});
    }
    return true;
  }

  [[nodiscard]] bool kubeconfig_dials_relay() const {
    if (!given_.kubeconfig) return false;
    const auto& host = given_.kubeconfig->server.address.host;
    return host == given_.host || std::ranges::count(addresses_, IpAddress::parse(host)) > 0;
  }

  [[nodiscard]] std::uint16_t kubeconfig_port() const {
    return given_.kubeconfig ? given_.kubeconfig->server.address.port : 0;
  }

  void start_probe(ControllerPort port, bool guessed) {
    if (port.role == PortRole::other &&
        (port.map.listen == kubeconfig_port() || (!prefix_.empty() && given_.ports.size() == 1)))
      port.role = PortRole::api;
    // A proxy picks its backend by the requested host name, so send the kubeconfig's name.
    const bool proxied = port.role == PortRole::api && given_.kubeconfig && !prefix_.empty();
    const auto name = proxied ? given_.kubeconfig->name_to_verify() : given_.host;
    auto& added = ports_.emplace_back(ProbedPort{.port = port, .guessed = guessed, .probes = {}});
    for (const auto& address : addresses_) {
      added.probes.emplace_back(run_async([this, port, address, name, prefix = proxied ? prefix_ : ""] {
        return probe({.address = address, .port = port.map.listen}, name, port.role, deadline_, prefix);
      }));
    }
  }

  void guess_api_at(std::uint16_t port) {
    if (std::ranges::none_of(ports_, [&](const ProbedPort& each) { return each.port.map.listen == port; }))
      start_probe({.map = {.listen = port, .target = std::nullopt}, .role = PortRole::api}, true);
  }

  // Starts probing all ports. The likeliest API port goes first, since find_api() takes the first that answers.
  void start_probes() {
    if (given_.default_ports && given_.kubeconfig) guess_api_at(kubeconfig_port());
    for (const auto& port : given_.ports) {
      if (!given_.default_ports || port.map.listen != kubeconfig_port()) start_probe(port, given_.default_ports);
    }
    if (given_.default_ports) guess_api_at(kMicrok8sApiPort);
  }

  void find_api() {
    for (const auto expected : {PortRole::api, PortRole::other}) {
      for (const auto& [port, guessed, probes] : ports_) {
        for (const auto& each : port.role == expected ? probes : decltype(probes)()) {
          const auto& [to, role, outcome] = each.get();
          if (role != PortRole::api || !outcome.done() || !outcome.certificate) continue;
          advice_.api = to;
          api_ = Api{.advice = advice_,
                     .certificate = *outcome.certificate,
                     .kubeconfig = given_.kubeconfig,
                     .on_relay_host = given_.on_relay_host,
                     .access = std::nullopt};
          return;
        }
      }
    }
  }

  void check_through_api(Api& api) {
    if (given_.kubeconfig && is_in_date(api.certificate)) inside_.push_back(api.log_in(deadline_));
    const auto seen = recognise_distribution(
        api.certificate, version_in(api.get("/version", Deadline(deadline_.within(kVersionLimit)))));
    if (seen != Distribution::unknown) advice_.distribution = seen;
    if (seen == Distribution::kubeadm && api.access && runs_in_kind(api, deadline_))
      advice_.distribution = Distribution::kind;
    api.advice = advice_;
    // Ask for readiness again with credentials, since a server that rejects anonymous requests has not told it yet.
    if (api.access) readiness_ = api.get("/readyz", deadline_);
    if (api.access) agents_ = find_konnectivity_agents(api, deadline_);
    if (prefix_.empty()) probe_further_ports();
    if (auto check = prefix_.empty() ? api.detect_routing_by_name(deadline_) : std::nullopt)
      inside_.push_back(std::move(*check));
    if (!is_in_date(api.certificate) || (given_.kubeconfig && !api.access)) return;
    auto kubelets =
        run_async([&] { return api.access ? std::optional(check_kubelets(api, agents_, deadline_)) : std::nullopt; });
    // The relay's host reaches a node behind it, so it cannot tell what other nodes reach.
    auto pods =
        run_async([&] { return api.access && !api.on_relay_host ? check_pod_network(api, deadline_) : std::nullopt; });
    if (prefix_.empty()) std::ranges::move(check_advertised(api, deadline_), std::back_inserter(inside_));
    for (auto check : {kubelets.get(), pods.get()}) {
      if (check) inside_.push_back(std::move(*check));
    }
  }

  void probe_further_ports() {
    for (auto port : further_ports(advice_.distribution)) {
      if (port.role == PortRole::konnectivity && agents_.dial && agents_.dial->host == given_.host)
        port.map.listen = agents_.dial->port;
      const auto known = std::ranges::find(ports_, port.role, [](const ProbedPort& each) { return each.port.role; });
      if (known != ports_.end() && (known->port.named || known->port.map.listen == port.map.listen || !agents_.dial)) {
        known->guessed = false;
        continue;
      }
      if (known != ports_.end()) dropped_.splice(dropped_.end(), ports_, known);
      start_probe(port, false);
    }
  }

  // Drops the guessed API ports from the report, except where the API was found or was expected. If no API was found,
  // those that answered stay too.
  void drop_wrong_guesses() {
    const auto expected = kubeconfig_dials_relay() ? kubeconfig_port() : advice_.api.port;
    for (auto next = ports_.begin(); next != ports_.end();) {
      const auto each = next++;
      const auto port = each->port.map.listen;
      if (each->guessed && each->port.role == PortRole::api && port != expected &&
          (api_ ? port != advice_.api.port : !each->heard()))
        dropped_.splice(dropped_.end(), ports_, each);
    }
  }

  [[nodiscard]] bool reaches_kubelets() const {
    return std::ranges::any_of(
        inside_, [](const Check& check) { return check.name == kKubeletsCheck && check.status == Check::Status::ok; });
  }

  // Returns why it is no failure if this port does not answer; empty if it has to answer.
  [[nodiscard]] std::string excuse(const ProbedPort& probed) const {
    const auto role = probed.port.role;
    if (probed.port.named) return "";
    if (role == PortRole::konnectivity && agents_.absent)
      return "no fault, since this cluster runs no konnectivity, and its API dials the kubelets itself";
    if (role == PortRole::konnectivity && agents_.dial && agents_.dial->host != given_.host && reaches_kubelets())
      return fmt::format("no fault, since konnectivity's agents dial {}", agents_.dial->text());
    if (role != PortRole::join && !probed.guessed) return "";
    // A guessed API port has to answer if there is a kubeconfig, if konnectivity answers (it is useless without the
    // API), or if Juju does not answer. So when no port answers, the API's is the one that fails.
    const auto needs_no_api = [](const ProbedPort& each) { return each.port.role == PortRole::juju && each.heard(); };
    const auto needs_api = [](const ProbedPort& each) {
      return each.port.role == PortRole::konnectivity && each.heard();
    };
    const bool required = role == PortRole::api && (given_.kubeconfig || std::ranges::any_of(ports_, needs_api) ||
                                                    std::ranges::none_of(ports_, needs_no_api));
    return required ? "" : excuse_for(role);
  }

  // Whether the probed port shows another cluster's certificate. Only roles whose certificates come from the API's CA
  // are compared. On 8132, k0s shows the API's own certificate.
  [[nodiscard]] bool is_another_clusters(const Probe& probe) const {
    const bool k0s = advice_.distribution == Distribution::k0s;
    const auto role = probe.role;
    const bool shares_authority = role == PortRole::supervisor || role == PortRole::cluster_agent ||
                                  (k0s && (role == PortRole::konnectivity || role == PortRole::join));
    if (!api_ || !probe.outcome.certificate || !prefix_.empty() || !shares_authority) return false;
    return !has_same_authority(api_->certificate, *probe.outcome.certificate,
                               given_.kubeconfig ? given_.kubeconfig->tls.authority : "")
                .value_or(role != PortRole::konnectivity);
  }

  [[nodiscard]] bool clients_verify_other_name(const tls::Certificate& certificate) const {
    if (!given_.kubeconfig || !kubeconfig_dials_relay()) return !prefix_.empty() || certificate.covers("kubernetes");
    return !given_.kubeconfig->tls.verify || certificate.covers(given_.kubeconfig->name_to_verify());
  }

  void judge_certificate_of(const Probe& probe) {
    const auto& certificate = probe.outcome.certificate;
    if (!certificate || probe.role == PortRole::other || is_another_clusters(probe)) return;
    const bool beside_api = api_ && probe.role != PortRole::api && probe.role != PortRole::juju;
    if (beside_api && *certificate == api_->certificate) return;
    for (auto& check : judge_certificate(*certificate, probe.role, advice_, clients_verify_other_name(*certificate))) {
      if (beside_api) check.detail = fmt::format("on port {}, {}", probe.to.port, check.detail);
      if (!beside_api || check.status != Check::Status::ok) add(std::move(check));
    }
  }

  void judge() {
    for (const auto& probed : ports_) {
      auto probes = probed.results();
      for (auto& each : probes) {
        if (each.to == advice_.api && readiness_.response.status >= 500) each.outcome.response = readiness_.response;
      }
      const auto stranger =
          std::ranges::find_if(probes, [this](const Probe& each) { return is_another_clusters(each); });
      add(stranger != probes.end() ? wrong_cluster(*stranger)
                                   : judge_port(probed.port.map.listen, probes, excuse(probed), advice_.distribution));
    }
    for (const auto& probed : ports_) {
      for (const auto& each : probed.results()) judge_certificate_of(each);
    }
    for (const auto& check : inside_) add(check);
    if (given_.kubeconfig && !api_ && report_.ok()) {
      add({.status = Check::Status::failed,
           .name = "kubeconfig",
           .detail = "no Kubernetes API is on these ports, so nothing was checked with it",
           .fix = "Name the API's port. One that looks like something else is given as -p PORT:6443.",
           .affects = kubernetes_uses()});
    }
  }

  // Adds a check unless an equal one is in the report, as when several addresses show the same certificate.
  void add(Check check) {
    if (std::ranges::count(report_.checks, check) == 0) report_.checks.push_back(std::move(check));
  }

  [[nodiscard]] UseState joining() const {
    if (!prefix_.empty())
      return {.verdict = Verdict::not_possible, .detail = "no node joins through a proxy of the API"};
    if (advice_.distribution == Distribution::kind)
      return {.verdict = Verdict::not_possible, .detail = "no outside node joins a kind cluster"};
    if (advice_.distribution == Distribution::microk8s)
      return {.verdict = Verdict::not_checked, .detail = "a first `microk8s join` does not work through a relay"};
    if (!given_.kubeconfig)
      return {.verdict = Verdict::not_checked, .detail = "no fault so far; the rest needs --kubeconfig"};
    // `kubeadm join` cannot do without cluster-info.
    const auto skipped = std::ranges::find_if(report_.checks, [this](const Check& check) {
      return check.affects == Uses{Use::join} && check.status == Check::Status::note &&
             (check.detail.starts_with(kNotChecked) ||
              (check.name == "cluster-info" && advice_.distribution == Distribution::kubeadm));
    });
    return skipped == report_.checks.end()
               ? UseState()
               : UseState{.verdict = Verdict::not_checked, .detail = "see " + skipped->name};
  }

  // Sets each use's verdict as if no check had failed. Report::conclude() applies the failures afterwards.
  void list_uses() {
    auto& uses = report_.uses;
    for (const auto& check : report_.checks) {
      if (check.status != Check::Status::ok) continue;
      for (const auto use : check.affects) {
        if (use == Use::juju || use == Use::talosctl) uses[use] = {};
        if (use == Use::pods) uses[use].detail = "as far as the nodes' addresses tell";
      }
    }
    if (!api_) return;
    const bool as_it_is = kubeconfig_dials_relay() && kubeconfig_port() == advice_.api.port;
    uses[Use::kubectl].detail = as_it_is ? "" : "with a kubeconfig that `towline rewrite` has pointed here";
    uses[Use::join] = joining();
    uses[Use::logs] = {};
    if (!reaches_kubelets())
      uses[Use::logs] = {.verdict = Verdict::not_checked,
                         .detail = given_.kubeconfig ? "see above" : "that needs --kubeconfig"};
  }

  void list_unchecked() {
    report_.not_checked = {"the CNI", "pod-to-pod traffic", "the kubelet's own state"};
    if (api_ && !given_.kubeconfig)
      report_.not_checked.emplace_back(
          "without --kubeconfig, the CA, kube-proxy's configuration, the kubernetes Endpoints, and logs and exec");
    if (!given_.undialled.empty())
      report_.not_checked.push_back(list_text(given_.undialled) + ", since ranges and UDP ports are not dialled");
    if (given_.on_relay_host)
      report_.not_checked.emplace_back("firewalls, for which run `towline doctor` on another host");
  }

  const DoctorOptions& given_;
  const Deadline deadline_{kWholeLimit};
  const std::string prefix_;  // the path in the kubeconfig's server URL; if set, the server is a proxy
  std::vector<IpAddress> addresses_;
  std::list<ProbedPort> ports_;
  std::list<ProbedPort> dropped_;  // kept because destroying one would wait for its probes
  FixAdvice advice_;
  std::optional<Api> api_;
  http::ExchangeResult readiness_;  // the reply to /readyz with credentials
  KonnectivityAgents agents_;
  std::vector<Check> inside_;  // the checks made through the API
  Report report_;
};

}  // namespace

Report examine(const DoctorOptions& options) {
  return Doctor(options).run();
}

}  // namespace towline::cluster
