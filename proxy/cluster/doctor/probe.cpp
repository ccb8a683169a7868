#include "proxy/cluster/doctor/probe.hpp"

#include <algorithm>

#include "proxy/base/json.hpp"

namespace towline::cluster {
namespace {

// Long enough for two lost SYNs.
constexpr std::chrono::seconds kProbeLimit{4};
constexpr const char* kJujuName = "juju-apiserver";

PortRole role_from(const http::ExchangeResult& outcome) {
  if (!outcome.certificate) return PortRole::other;
  if (outcome.certificate->covers(kJujuName)) return PortRole::juju;
  const auto& certificate = *outcome.certificate;
  const bool is_status = text_of(member(parse_json(outcome.response.body), "kind")) == "Status";
  // A distribution's other servers have the API's names in their certificates too, but answer 404.
  if (outcome.response.status == 404 && certificate.covers("kubernetes")) {
    if (certificate.common_name() == "rke2") return PortRole::supervisor;
    if (certificate.common_name() == "k0s-api") return PortRole::join;
    if (certificate.organisation() == "Canonical") return PortRole::cluster_agent;
  }
  return is_status || certificate.covers("kubernetes") ? PortRole::api : PortRole::other;
}

// The path of the role's health check. Empty for a server that speaks gRPC, or answers nothing without credentials.
std::string health_path(PortRole role, const std::string& api_prefix) {
  switch (role) {
    case PortRole::other:
    case PortRole::api:
      return api_prefix + "/readyz";
    case PortRole::juju:
    case PortRole::cluster_agent:
      return "/health";
    case PortRole::supervisor:
      return "/ping";
    case PortRole::konnectivity:
    case PortRole::join:
    case PortRole::talos_api:
    case PortRole::trustd:
      break;
  }
  return "";
}

}  // namespace

Duration Deadline::within(Duration limit) const {
  return std::clamp(std::chrono::duration_cast<Duration>(end_ - std::chrono::steady_clock::now()), Duration{1}, limit);
}

http::ExchangeResult ask(const Endpoint& to, const std::string& host, const std::string& path, Duration limit) {
  tls::ClientContext::Options options;
  options.verify = false;
  const auto client = tls::ClientContext::create(options);
  if (client) {
    const auto request = path.empty() ? "" : http::get_request(host_and_port(host, to.port), path);
    return http::fetch({.to = to, .tls = *client, .server = host, .request = request}, limit);
  }
  http::ExchangeResult outcome;
  outcome.reason = client.error();
  return outcome;
}

Probe probe(const Endpoint& to, const std::string& host, PortRole expected, const Deadline& deadline,
            const std::string& api_prefix) {
  auto outcome = ask(to, expected == PortRole::juju ? kJujuName : host, health_path(expected, api_prefix),
                     deadline.within(kProbeLimit));
  const auto role = expected == PortRole::other ? role_from(outcome) : expected;
  if (role != expected && role != PortRole::api) return probe(to, host, role, deadline);
  return {.to = to, .role = role, .outcome = std::move(outcome)};
}

std::string silence_text(const http::ExchangeResult& outcome) {
  const auto kind = outcome.error.kind();
  if (outcome.stage != http::ExchangeResult::Stage::connecting)
    return kind == Error::Kind::timed_out ? "accepts but does not answer" : "accepts but closes without an answer";
  if (kind == Error::Kind::refused) return "refused";
  return kind == Error::Kind::timed_out ? "timed out" : outcome.reason;
}

}  // namespace towline::cluster
