#include "proxy/cluster/doctor/verdicts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "proxy/base/text.hpp"

namespace towline::cluster {
namespace {

using Status = Check::Status;
using Stage = http::ExchangeResult::Stage;

constexpr std::size_t kMaxNamesShown = 12;
constexpr std::string_view kMtuFix =
    "large packets are lost on the way (an MTU black hole): lower the MTU of the VPN or WSL interface, to 1350 say.";

constexpr const char* kRouteFix = "Check where the relay sends this port, and that no other program has it.";

struct RoleText {
  std::string_view name;
  std::string_view when_silent;  // what the user will see
};

RoleText text_for(PortRole role) {
  switch (role) {
    case PortRole::api:
      return {.name = "the Kubernetes API", .when_silent = ""};
    case PortRole::konnectivity:
      return {.name = "konnectivity",
              .when_silent = R"(without konnectivity, kubectl logs and exec say "No agent available")"};
    case PortRole::join:
      return {.name = "the k0s join API", .when_silent = ""};
    case PortRole::juju:
      return {.name = "Juju", .when_silent = ""};
    case PortRole::supervisor:
      return {.name = "RKE2's supervisor", .when_silent = "without RKE2's supervisor, no node can join"};
    case PortRole::cluster_agent:
      return {.name = "microk8s's cluster agent", .when_silent = "without microk8s's cluster agent, no node can join"};
    case PortRole::talos_api:
      return {.name = "the Talos API", .when_silent = "without the Talos API, talosctl does not work"};
    case PortRole::trustd:
      return {.name = "Talos's trustd", .when_silent = "without Talos's trustd, no worker can join"};
    case PortRole::other:
      break;
  }
  return {.name = "a server", .when_silent = ""};
}

std::string_view role_name(PortRole role) {
  return text_for(role).name;
}

bool is_talos(PortRole role) {
  return role == PortRole::talos_api || role == PortRole::trustd;
}

std::string silence_fix(const http::ExchangeResult& outcome, std::uint16_t port) {
  const auto kind = outcome.error.kind();
  if (outcome.stage != Stage::connecting && kind == Error::Kind::timed_out)
    return fmt::format("Either the relay's target is missing: see the relay's log, and start the controller.\nOr {}",
                       kMtuFix);
  if (outcome.stage != Stage::connecting)
    return "Either the relay's target is missing, or the relay does not --allow this host. Its log says which.";
  if (kind == Error::Kind::refused)
    return fmt::format(
        "Nothing listens there. Start the relay, with -p {} or a --preset that has it, and check its --bind.", port);
  return fmt::format(
      "Check the address, and let TCP port {} through every firewall on the way. On Windows, `towline service "
      "install` opens it.",
      port);
}

// Returns what is wrong with a server that has sent something; nullopt if nothing is.
std::optional<Problem> fault_of(const Probe& probe) {
  const auto& outcome = probe.outcome;
  const auto name = role_name(probe.role);
  const auto wrong = [&](std::string_view why) {
    return Problem{.what = fmt::format("answers, but not as {}: {}", name, why), .fix = kRouteFix};
  };
  if (outcome.error.kind() == Error::Kind::timed_out && (probe.role != PortRole::other || outcome.certificate))
    return Problem{.what = "starts to answer, and stalls",
                   .fix = fmt::format("Either the controller is overloaded, or {}", kMtuFix)};
  if (probe.role == PortRole::other) return std::nullopt;
  // These servers may demand a client certificate, so showing their own certificate is enough.
  if (probe.role == PortRole::konnectivity || probe.role == PortRole::join || is_talos(probe.role))
    return outcome.certificate ? std::nullopt : std::optional(wrong(outcome.reason));
  if (!outcome.done()) return wrong(outcome.reason);
  const int status = outcome.response.status;
  if (status >= 500) {
    const auto lines = split(outcome.response.body, '\n');
    const auto failed = std::ranges::find_if(lines, [](std::string_view line) { return line.starts_with("[-]"); });
    return Problem{.what = fmt::format("{} is not ready: {} {}", name, status,
                                       quote(failed == lines.end() ? lines.front() : *failed)),
                   .fix = "The relay works. Wait for the controller to start, or read its log."};
  }
  // Older releases of Juju and of microk8s's cluster agent have no /health, so their certificate is enough.
  const bool old_juju =
      probe.role == PortRole::juju && outcome.certificate && outcome.certificate->covers("juju-apiserver");
  const bool old_agent = probe.role == PortRole::cluster_agent && outcome.certificate &&
                         outcome.certificate->organisation() == "Canonical";
  if (status == 200 || status == 401 || status == 403 || old_juju || old_agent) return std::nullopt;
  return wrong(fmt::format("status {}", status));
}

std::string good_news(const Probe& probe, Distribution distribution) {
  const int status = probe.outcome.response.status;
  if (probe.role == PortRole::juju && status == 200) return "Juju is running";
  auto text = fmt::format("{} answers", role_name(probe.role));
  if (probe.role != PortRole::api) return text;
  if (distribution != Distribution::unknown) text += fmt::format(" ({})", distribution_name(distribution));
  return text + (status == 200 ? " and is ready" : fmt::format("; its {} means alive", status));
}

std::string day_text(tls::Certificate::Time time) {
  const std::chrono::year_month_day day(std::chrono::floor<std::chrono::days>(time));
  return fmt::format("{}-{:02}-{:02}", static_cast<int>(day.year()), static_cast<unsigned>(day.month()),
                     static_cast<unsigned>(day.day()));
}

tls::Certificate::Time time_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

}  // namespace

Uses uses_of(PortRole role) {
  switch (role) {
    case PortRole::api:
      return kubernetes_uses();
    case PortRole::konnectivity:
      return {Use::logs};
    case PortRole::join:
    case PortRole::supervisor:
    case PortRole::cluster_agent:
    case PortRole::trustd:
      return {Use::join};
    case PortRole::juju:
      return {Use::juju};
    case PortRole::talos_api:
      return {Use::talosctl};
    case PortRole::other:
      break;
  }
  return {};
}

std::string excuse_for(PortRole role) {
  return role == PortRole::join ? "no fault, since only further controllers need it"
                                : fmt::format("no fault unless you use {}", role_name(role));
}

Check wrong_cluster(const Probe& probe) {
  return {
      .status = Status::failed,
      .name = fmt::format("port {}", probe.to.port),
      .detail = fmt::format("answers, but not as {} of this cluster: its certificate is from another CA than the API's",
                            role_name(probe.role)),
      .fix = kRouteFix,
      .affects = uses_of(probe.role)};
}

Check judge_port(std::uint16_t port, std::span<const Probe> probes, const std::string& excuse,
                 Distribution distribution) {
  const auto role = std::ranges::max(probes, {}, &Probe::role).role;  // the detected role, if none was expected
  const auto line = [&](Status status, std::string detail, std::string fix = "") {
    return Check{.status = status,
                 .name = fmt::format("port {}", port),
                 .detail = std::move(detail),
                 .fix = std::move(fix),
                 .affects = uses_of(role)};
  };
  const auto live = std::ranges::find_if(probes, [](const Probe& probe) { return probe.outcome.heard; });
  if (live == probes.end()) {
    const auto& furthest = *std::ranges::max_element(probes, {}, [](const Probe& probe) {
      return std::pair(probe.outcome.stage, probe.outcome.error.kind() != Error::Kind::no_network);
    });
    const auto how = silence_text(furthest.outcome);
    if (!excuse.empty()) return line(Status::note, fmt::format("{}; {}", how, excuse));
    auto fix = silence_fix(furthest.outcome, port);
    if (role == PortRole::konnectivity) {
      fix +=
          "\nIf konnectivity is on another port, or this cluster runs none, doctor finds that out with --kubeconfig.\n"
          "`k0s controller --single` runs none, and takes no workers: use --enable-worker instead.";
    }
    const auto effect = text_for(role).when_silent;
    return line(Status::failed, effect.empty() ? how : fmt::format("{}; {}", how, effect), fix);
  }
  std::vector<std::string> dead;
  for (const auto& probe : probes) {
    const auto at = probes.size() > 1 ? probe.to.address.text() + " " : "";
    if (!probe.outcome.heard) {
      // An address with no route, or localhost in the other IP family, does not count as dead: clients skip it at once.
      const bool other_localhost =
          probe.to.address.is_loopback() && probe.to.address.is_v4() != live->to.address.is_v4();
      if (probe.outcome.error.kind() != Error::Kind::no_network && !other_localhost)
        dead.push_back(fmt::format("{}({})", at, silence_text(probe.outcome)));
    } else if (const auto fault = fault_of(probe)) {
      return line(Status::failed, at + fault->what, fault->fix);
    }
  }
  if (dead.empty() && live->role == PortRole::other)
    return line(Status::note, "a server answers, which is neither the Kubernetes API nor Juju");
  if (dead.empty()) return line(Status::ok, good_news(*live, distribution));
  return line(
      Status::failed,
      fmt::format("{} answers, but the name also has a dead address: {}", live->to.address.text(), join(dead)),
      "Remove it from the DNS record or the hosts file, or start a relay there. Some clients try no second address.");
}

bool is_in_date(const tls::Certificate& certificate) {
  return certificate.not_before() <= time_now() && time_now() <= certificate.not_after();
}

std::vector<Check> judge_certificate(const tls::Certificate& certificate, PortRole role, const FixAdvice& advice,
                                     bool clients_verify_other_name) {
  std::vector<Check> checks;
  const auto add = [&](Status status, std::string detail, std::string fix = "") {
    checks.push_back({.status = status,
                      .name = "certificate",
                      .detail = std::move(detail),
                      .fix = std::move(fix),
                      .affects = uses_of(role)});
  };
  if (role != PortRole::juju && !certificate.covers(advice.host)) {
    auto names = certificate.names();
    if (names.size() > kMaxNamesShown) {
      names.resize(kMaxNamesShown);
      names.emplace_back("...");
    }
    add(Status::failed,
        fmt::format("it does not name {}, only {}", advice.host, names.empty() ? "its subject" : join(names)),
        is_talos(role) ? advice.talos_certificate_names() : advice.certificate_names(certificate));
    // kubectl can be told which name to verify, and a node cannot.
    if (role == PortRole::api && clients_verify_other_name) checks.back().affects = {Use::join};
  }
  if (!is_in_date(certificate)) {
    add(Status::failed,
        time_now() < certificate.not_before() ? "it is not valid before " + day_text(certificate.not_before())
                                              : "it expired on " + day_text(certificate.not_after()),
        (role == PortRole::juju ? FixAdvice() : advice).certificate_dates());
  }
  if (checks.empty()) {
    add(Status::ok,
        fmt::format("{}, and lasts until {}",
                    role == PortRole::juju ? "Juju's needs no change for a relay" : "it names " + advice.host,
                    day_text(certificate.not_after())));
  }
  return checks;
}

}  // namespace towline::cluster
