#include "proxy/cluster/doctor/uses.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::cluster {
namespace {

using Verdict = UseState::Verdict;

UseState open_verdict(std::string detail) {
  return {.verdict = Verdict::not_checked, .detail = std::move(detail)};
}

UseState joining(const DoctorOptions& given, const Distribution& distribution) {
  if (given.kubeconfig && !given.kubeconfig->server.prefix.empty())
    return {.verdict = Verdict::not_possible, .detail = "no node joins through a proxy of the API"};
  if (distribution.joining) return *distribution.joining;
  return given.kubeconfig ? UseState() : open_verdict("no fault so far; the rest needs --kubeconfig");
}

// Juju adds a cloud as kubectl would dial it, but for two keys of the kubeconfig. Few need to be told, so it is listed
// only if it is wanted, or fails.
void list_add_k8s(Report& report, const DoctorOptions& given) {
  const auto is_its_own = [](const Check& check) { return check.affects.contains(Use::add_k8s); };
  if (!given.wanted.contains(Use::add_k8s) && std::ranges::none_of(report.checks, is_its_own)) return;
  auto& state = report.uses[Use::add_k8s] = report.uses[Use::kubectl];
  if (!given.kubeconfig) state = open_verdict("that needs --kubeconfig");
  if (given.kubeconfig && !given.kubeconfig->proxy_url.empty()) state = open_verdict("Juju ignores proxy-url");
  for (auto& check : report.checks) {
    if (check.affects.contains(Use::kubectl)) check.affects.insert(Use::add_k8s);
  }
}

void leave_unseen_open(Report& report) {
  for (auto& [use, state] : report.uses) {
    for (const auto& check : report.checks) {
      if (state.verdict == Verdict::works && check.status == Check::Status::unchecked && check.affects.contains(use))
        state = open_verdict("see " + check.name);
    }
  }
}

}  // namespace

void list_uses(Report& report, const DoctorOptions& given, const std::optional<Api>& api) {
  auto& uses = report.uses;
  if (api) {
    uses[Use::kubectl].detail = api->is_dialled ? "" : "with a kubeconfig that `towline rewrite` has pointed here";
    uses[Use::join] = joining(given, *api->distribution);
    uses[Use::logs] = open_verdict(given.kubeconfig ? "see above" : "that needs --kubeconfig");
    if (api->access && given.wanted.contains(Use::pods)) uses[Use::pods] = open_verdict("that needs two nodes");
    list_add_k8s(report, given);
  }
  for (const auto& check : report.checks) {
    const bool passed = check.status == Check::Status::ok;
    if (check.name == kPodNetworkCheck) uses[Use::pods] = passed ? UseState() : open_verdict("see " + check.name);
    if (check.name == kLogsCheck && passed) uses[Use::logs] = {};
    for (const auto use : {Use::juju, Use::talosctl}) {
      if (passed && check.affects.contains(use)) uses[use] = {};
    }
  }
  leave_unseen_open(report);
}

void list_unchecked(Report& report, const DoctorOptions& given, bool has_api) {
  if (has_api || !report.uses.contains(Use::juju)) {
    if (const auto pods = report.uses.find(Use::pods);
        pods == report.uses.end() || pods->second.verdict != Verdict::works)
      report.not_checked = {"the CNI", "pod-to-pod traffic"};
    report.not_checked.emplace_back("the kubelet's own state");
  }
  if (report.uses.contains(Use::juju)) report.not_checked.emplace_back("a login to Juju");
  if (has_api && !given.kubeconfig)
    report.not_checked.emplace_back(
        "without --kubeconfig, the CA, kube-proxy's configuration, the kubernetes Endpoints, and logs and exec");
  if (!given.undialled.empty()) {
    const auto text = list_text(given.undialled) + ", since ranges and UDP ports are not dialled";
    report.not_checked.push_back(text);
    // The list above is printed only if nothing has failed.
    if (!report.ok()) report.checks.push_back(Subject("other ports").note("not checked: " + text));
  }
  if (given.on_relay_host) report.not_checked.emplace_back("firewalls, for which run `towline doctor` on another host");
}

}  // namespace towline::cluster
