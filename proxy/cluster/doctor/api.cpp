#include "proxy/cluster/doctor/api.hpp"

#include <fmt/core.h>

namespace towline::cluster {
namespace {

constexpr std::chrono::seconds kPluginTime{5};

// Tests the kubeconfig's credentials with a request for /api. They go only to a server that the kubeconfig's CA vouches
// for. If the certificate lacks the kubeconfig's server name, other names are tried, since a separate check reports
// wrong names.
Result<kube::ApiAccess> try_credentials(const Api& api, const kube::Kubeconfig& kubeconfig, const Deadline& deadline) {
  auto access = kube::Credentials().access(kubeconfig, deadline.within(kPluginTime));
  if (!access) return access;
  access->to = api.advice.api;
  for (const auto& name : {api.advice.host, std::string("kubernetes")}) {
    if (!api.certificate.covers(access->name_to_verify)) access->name_to_verify = name;
  }
  const auto outcome = http::fetch(access->call("/api"), deadline.within(kStepLimit));
  if (outcome.verify_failed) {
    return problem(fmt::format("{} is not the server that its CA expects: {}", api.advice.host, outcome.reason),
                   "Check that the relay and the context are for one cluster, or get the kubeconfig from it again.");
  }
  if (!outcome.done())
    return problem("a request with its credentials failed: " + outcome.reason,
                   "Try again, and see the API server's log.");
  if (outcome.response.status == 401) return std::unexpected(kube::explain_refusal(outcome.response, "", "", ""));
  // Every user who has logged in may read /api.
  if (outcome.response.status == 403)
    return problem("the API server takes it for nobody: " + kube::status_text(outcome.response),
                   "Give the kubeconfig its user's credentials.");
  if (outcome.response.status >= 500)
    return problem("a request with its credentials gets " + kube::status_text(outcome.response),
                   "The relay works. Read the controller's log.");
  if (outcome.response.status == 404 && !kubeconfig.server.prefix.empty())
    return problem("nothing is served under its path, " + kubeconfig.server.prefix, "Get the kubeconfig again.");
  return access;
}

Check describe_kubeconfig(const Api& api, const kube::Kubeconfig& kubeconfig) {
  const auto relay = host_and_port(api.advice.host, api.advice.api.port);
  Check check{.status = kubeconfig.tls.verify ? Check::Status::ok : Check::Status::note,
              .name = "kubeconfig",
              .detail = kubeconfig.tls.verify ? "its CA signed the certificate"
                                              : "it skips verification, so the CA is not checked",
              .fix = "",
              .affects = {Use::kubectl, Use::logs}};
  if (kubeconfig.tls.verify && !kubeconfig.server_name.empty() && !api.certificate.covers(kubeconfig.server_name)) {
    check.status = Check::Status::failed;
    check.detail = fmt::format("the certificate does not have its tls-server-name, {}", kubeconfig.server_name);
    check.fix = kubeconfig.server.prefix.empty() ? "Change that to kubernetes, which every API server is called."
                                                 : "Change that to the name by which the proxy is usually reached.";
  } else if (const auto& dialled = kubeconfig.server.address;
             kubeconfig.tls.verify && dialled.text() == api.advice.api.text() && dialled.host != api.advice.host &&
             !api.certificate.covers(kubeconfig.name_to_verify())) {
    check.status = Check::Status::failed;
    check.detail = fmt::format("it dials {}, which the certificate does not name", dialled.host);
    check.fix = fmt::format("Have it dial {}, with `towline rewrite`.", api.advice.host);
  } else if (kubeconfig.server.address.text() != relay && !api.on_relay_host && kubeconfig.files.size() == 1) {
    check.fix = fmt::format("It dials {}. To go through the relay:\n  {}", kubeconfig.server.address.text(),
                            event::shell_line({"towline", "rewrite", kubeconfig.files.front(), "--context",
                                               kubeconfig.context, "--address", relay, "--in-place"}));
  }
  return check;
}

}  // namespace

http::ExchangeResult Api::get(const std::string& path, const Deadline& deadline) const {
  return access ? http::fetch(access->call(path), deadline.within(kStepLimit))
                : ask(advice.api, advice.host, path, deadline.within(kStepLimit));
}

Check Api::log_in(const Deadline& deadline) {
  const auto given = kubeconfig.value_or(kube::Kubeconfig());
  auto granted = try_credentials(*this, given, deadline);
  if (!granted) {
    return {.status = Check::Status::failed,
            .name = "kubeconfig",
            .detail = granted.error().what,
            .fix = granted.error().fix,
            .affects = kubernetes_uses()};
  }
  access = std::move(*granted);
  return describe_kubeconfig(*this, given);
}

std::optional<Check> Api::detect_routing_by_name(const Deadline& deadline) {
  static constexpr std::chrono::seconds kLimit{1};
  if (IpAddress::parse(advice.host)) return std::nullopt;
  const auto outcome = ask(advice.api, advice.api.address.text(), "", deadline.within(kLimit));
  only_by_name =
      outcome.certificate
          ? has_same_authority(certificate, *outcome.certificate, kubeconfig ? kubeconfig->tls.authority : "") == false
          : outcome.stage == http::ExchangeResult::Stage::handshaking && outcome.error.kind() != Error::Kind::timed_out;
  if (!only_by_name) return std::nullopt;
  return Check{
      .status = Check::Status::note,
      .name = "routing by name",
      .detail = fmt::format("{} leads to this cluster only by its name; without one, {}. That does for kubectl "
                            "and kubelets, but pods dial the API by address, and send no name",
                            advice.api.text(), outcome.certificate ? "another server answers" : "it closes"),
      .fix = kNameCannotHelp,
      .affects = {}};
}

Check not_checked(Check check, const http::ExchangeResult& outcome, std::string_view verb, std::string_view resource,
                  std::string_view space) {
  const auto refusal = outcome.done() ? kube::explain_refusal(outcome.response, verb, resource, space)
                                      : Problem{.what = outcome.reason, .fix = "Try again."};
  check.status = outcome.response.status == 403 ? Check::Status::note : Check::Status::failed;
  check.detail = std::string(kNotChecked) + refusal.what;
  check.fix = refusal.fix;
  return check;
}

}  // namespace towline::cluster
