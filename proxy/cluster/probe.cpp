#include "proxy/cluster/probe.hpp"

#include <algorithm>

#include "proxy/base/json.hpp"

namespace towline::cluster {
namespace {

// Long enough for two lost SYNs.
constexpr std::chrono::seconds kProbeLimit{4};
constexpr const char* kJujuName = "juju-apiserver";

Role role_from(const http::Outcome& outcome) {
  if (!outcome.certificate) return Role::other;
  if (outcome.certificate->covers(kJujuName)) return Role::juju;
  const auto& certificate = *outcome.certificate;
  const bool is_status = kube::text_of(kube::member(kube::parse_json(outcome.response.body), "kind")) == "Status";
  // Servers beside the API have its names in their certificates too.
  if (outcome.response.status == 404 && certificate.covers("kubernetes")) {
    if (certificate.common_name() == "rke2") return Role::supervisor;
    if (certificate.common_name() == "k0s-api") return Role::join;
    if (certificate.organisation() == "Canonical") return Role::cluster_agent;
  }
  return is_status || certificate.covers("kubernetes") ? Role::api : Role::other;
}

// Empty for a server that speaks gRPC, or answers nothing without credentials.
std::string health_path(Role role, const std::string& api_prefix) {
  switch (role) {
    case Role::other:
    case Role::api:
      return api_prefix + "/readyz";
    case Role::juju:
    case Role::cluster_agent:
      return "/health";
    case Role::supervisor:
      return "/ping";
    case Role::konnectivity:
    case Role::join:
    case Role::talos_api:
    case Role::trustd:
      break;
  }
  return "";
}

}  // namespace

Duration Deadline::within(Duration most) const {
  return std::clamp(std::chrono::duration_cast<Duration>(end_ - std::chrono::steady_clock::now()), Duration{1}, most);
}

http::Outcome ask(const config::Endpoint& to, const std::string& host, const std::string& path, Duration limit) {
  tls::Client::Options options;
  options.verify = false;
  const auto client = tls::Client::create(options);
  if (client) {
    const auto request = path.empty() ? "" : http::get_request(config::host_and_port(host, to.port), path);
    return http::fetch({.to = to, .tls = *client, .server = host, .request = request}, limit);
  }
  http::Outcome outcome;
  outcome.reason = client.error();
  return outcome;
}

Probe probe(const config::Endpoint& to, const std::string& host, Role expected, const Deadline& deadline,
            const std::string& api_prefix) {
  auto outcome = ask(to, expected == Role::juju ? kJujuName : host, health_path(expected, api_prefix),
                     deadline.within(kProbeLimit));
  const auto role = expected == Role::other ? role_from(outcome) : expected;
  if (role != expected && role != Role::api) return probe(to, host, role, deadline);
  return {.to = to, .role = role, .outcome = std::move(outcome)};
}

std::string silence_text(const http::Outcome& outcome) {
  const auto kind = outcome.error.kind();
  if (outcome.stage != http::Outcome::Stage::connecting)
    return kind == io::Error::Kind::timed_out ? "accepts but does not answer" : "accepts but closes without an answer";
  if (kind == io::Error::Kind::refused) return "refused";
  return kind == io::Error::Kind::timed_out ? "timed out" : outcome.reason;
}

}  // namespace towline::cluster
