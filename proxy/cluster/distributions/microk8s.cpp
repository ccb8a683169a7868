#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "proxy/base/text.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/cluster/rewrite/rewrite_plan.hpp"

namespace towline::cluster::microk8s {
namespace {

constexpr std::uint16_t kOwnApiPort = 16443;
constexpr std::string_view kRenewal = "microk8s refresh-certs --cert server.crt";

// The lowest N for a new IP.N or DNS.N entry. It is high because microk8s numbers its own addresses from 3, and older
// releases do not skip a number that is taken.
constexpr std::uint64_t kFirstOwnNumber = 99;

bool has_certificate(const tls::Certificate& shown) {
  return shown.organisation() == "Canonical";
}

constexpr PortRole kClusterAgent{.name = "microk8s's cluster agent",
                                 .use = Use::join,
                                 .health_path = "/health",
                                 .health_is_optional = true,
                                 .has_certificate = has_certificate,
                                 .issuer = PortRole::Issuer::cluster,
                                 .when_silent = "without microk8s's cluster agent, no node can join"};

std::string alt_name(std::uint64_t number, const std::string& host) {
  return fmt::format("{}.{} = {}", IpAddress::parse(host) ? "IP" : "DNS", number, host);
}

std::string names_fix(const RelayAddress& relay, const tls::Certificate& /*certificate*/) {
  return fmt::format(
      "On the controller, add \"{}\" to [ alt_names ] in /var/snap/microk8s/current/certs/csr.conf.template, and "
      "then:\n  {}",
      alt_name(kFirstOwnNumber, relay.host), kRenewal);
}

std::string endpoints_fix(const RelayAddress& relay) {
  return fmt::format(
      "On the controller, add the line --advertise-address={} to /var/snap/microk8s/current/args/kube-apiserver, and "
      "then:\n  snap restart microk8s",
      relay.api.address.text());
}

bool is_launch_config(const yaml::Node& root, const std::string& /*file*/) {
  static constexpr std::array<std::string_view, 6> kKeys{
      "addons", "addonRepositories", "containerdRegistryConfigs", "join", "persistentClusterToken", "version"};
  const auto keys = root.keys();
  const auto& version = root["version"].text;
  return is_undeclared(root) && (version == "0.1.0" || version == "0.2.0") && keys.size() > 1 &&
         std::ranges::all_of(keys, [](const std::string& key) {
           return key.starts_with("extra") || std::ranges::count(kKeys, key) > 0;
         });
}

Planned plan_launch_config(RewritePlan& plan) {
  if (!plan.at({"join", "url"}).text.empty()) {
    return plan.refuse("it is for a node that joins, and a first `microk8s join` does not work through a relay",
                       "Give the controller's file. See the manual's distributions.md.");
  }
  plan.add({"extraSANs"}, plan.request.address.host);
  const Path arguments{"extraKubeAPIServerArgs"};
  plan.advertise(arguments /
                 (plan.at(arguments / "advertise-address").text.empty() ? "--advertise-address" : "advertise-address"));
  plan.warn_unless_port_is(kOwnApiPort);
  return {};
}

// The [ alt_names ] section of an OpenSSL configuration.
struct AltNames {
  std::size_t end = 0;  // the offset after its last entry, before the line end; 0 if there is no such section
  std::uint64_t next_number = kFirstOwnNumber;
  std::vector<std::string> values;
};

AltNames read_alt_names(std::string_view text) {
  AltNames names;
  bool inside = false;
  for (const auto piece : std::views::split(text, '\n')) {
    const std::string_view whole(piece.begin(), piece.end());
    const auto line = trim(whole.substr(0, whole.find('#')));
    if (line.starts_with('[')) inside = line.ends_with(']') && trim(line.substr(1, line.size() - 2)) == "alt_names";
    if (!inside || line.empty()) continue;
    names.end = static_cast<std::size_t>(whole.data() - text.data()) + whole.size() - (whole.ends_with('\r') ? 1 : 0);
    const auto entry = split(line, '=');
    const auto number = parse_number(split(entry.front(), '.').back());
    if (entry.size() != 2 || !number) continue;
    names.next_number = std::max(names.next_number, *number + 1);
    names.values.push_back(lower(entry.back()));
  }
  return names;
}

// csr.conf.template is in OpenSSL's format.
std::optional<Rewriting> rewrite_template(const std::string& text, const RewriteRequest& request) {
  const auto names = read_alt_names(text);
  if (names.end == 0 || !text.contains("#MOREIPS")) return std::nullopt;
  Rewritten result;
  result.text = text;
  const auto& host = request.address.host;
  if (std::ranges::count(names.values, host) > 0) return result;
  const auto entry = alt_name(names.next_number, host);
  result.text.insert(names.end, (text.contains("\r\n") ? "\r\n" : "\n") + entry);
  result.changes.push_back(fmt::format("add {} to [ alt_names ]", entry));
  result.warnings.push_back({.what = located(request.file, "the certificate is not reissued yet"),
                             .fix = fmt::format("On the controller, run: {}", kRenewal)});
  return result;
}

constexpr FileFormat kLaunchConfig{.program = "microk8s", .matches = is_launch_config, .plan = plan_launch_config};
constexpr FileFormat kCertificateTemplate{.rewrite_text = rewrite_template};

}  // namespace

Distribution describe() {
  return {.name = "microk8s",
          .ports = {port_at(kOwnApiPort, kApiServer), port_at(25000, kClusterAgent)},
          .files = {&kLaunchConfig, &kCertificateTemplate},
          .has_certificate = has_certificate,
          .joining = UseState{.verdict = UseState::Verdict::not_checked,
                              .detail = "a first `microk8s join` does not work through a relay"},
          .names_fix = names_fix,
          .renewal_command = kRenewal,
          .endpoints_fix = endpoints_fix};
}

}  // namespace towline::cluster::microk8s
