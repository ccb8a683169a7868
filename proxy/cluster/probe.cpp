#include "proxy/cluster/probe.hpp"

#include <algorithm>

#include "proxy/kube/json.hpp"

namespace towline::cluster {
namespace {

// Long enough for two lost SYNs.
constexpr std::chrono::seconds kProbeLimit{4};
constexpr const char* kJujuName = "juju-apiserver";

Role role_from(const http::Outcome& outcome) {
  if (!outcome.certificate) return Role::other;
  if (outcome.certificate->covers(kJujuName)) return Role::juju;
  const auto kind = kube::text_of(kube::member(kube::parse_json(outcome.response.body), "kind"));
  return kind == "Status" || outcome.certificate->covers("kubernetes") ? Role::api : Role::other;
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

Probe probe(const config::Endpoint& to, const std::string& host, Role expected, const Deadline& deadline) {
  Probe result{.to = to, .role = expected, .outcome = {}};
  if (expected != Role::juju) {
    const bool speaks_http = expected == Role::api || expected == Role::other;
    result.outcome = ask(to, host, speaks_http ? "/readyz" : "", deadline.within(kProbeLimit));
    if (expected == Role::other) result.role = role_from(result.outcome);
  }
  if (result.role == Role::juju) result.outcome = ask(to, kJujuName, "/health", deadline.within(kProbeLimit));
  return result;
}

std::string silence_text(const http::Outcome& outcome) {
  const auto kind = outcome.error.kind();
  if (outcome.stage != http::Outcome::Stage::connecting)
    return kind == io::Error::Kind::timed_out ? "accepts but does not answer" : "accepts but closes without an answer";
  if (kind == io::Error::Kind::refused) return "refused";
  return kind == io::Error::Kind::timed_out ? "timed out" : outcome.reason;
}

}  // namespace towline::cluster
