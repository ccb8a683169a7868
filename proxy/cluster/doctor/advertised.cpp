#include "proxy/cluster/doctor/advertised.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/net/network.hpp"
#include "tls/crypto.hpp"

namespace towline::cluster {
namespace {

using Status = Check::Status;

constexpr std::size_t kMaxAdvertised = 16;

// A Kubernetes object in which a cluster publishes its API's address.
struct AdvertisedAddress {
  const char* name;
  const char* space;
  const char* resource;
  const char* object;
  const char* key;  // the ConfigMap key that holds a kubeconfig; null for Endpoints
  const char* sends;
};

constexpr AdvertisedAddress kClusterInfo{.name = "cluster-info",
                                         .space = "kube-public",
                                         .resource = "configmaps",
                                         .object = "cluster-info",
                                         .key = "kubeconfig",
                                         .sends = "`kubeadm join`"};
constexpr AdvertisedAddress kKubeProxy{.name = "kube-proxy",
                                       .space = "kube-system",
                                       .resource = "configmaps",
                                       .object = "kube-proxy",
                                       .key = "kubeconfig.conf",
                                       .sends = "kube-proxy"};
constexpr AdvertisedAddress kEndpoints{.name = "Endpoints",
                                       .space = "default",
                                       .resource = "endpoints",
                                       .object = "kubernetes",
                                       .key = nullptr,
                                       .sends = "every pod"};

struct Advertised {
  std::vector<config::HostPort> addresses;
  std::string authority;  // the CA in PEM, if the object has it
};

Advertised read_advertised(const AdvertisedAddress& notice, const Json& object) {
  Advertised advertised;
  auto& found = advertised.addresses;
  if (notice.key != nullptr) {
    const auto documents = yaml::parse(text_of(member(object, "data", notice.key)), "");
    if (!documents || documents->empty()) return advertised;
    for (const auto* cluster : (*documents->front())["clusters"].items()) {
      if (const auto server = kube::Server::parse((*cluster)["cluster"]["server"].text))
        found.push_back(server->address);
      advertised.authority += tls::from_base64((*cluster)["cluster"]["certificate-authority-data"].text).value_or("");
    }
  }
  for (const auto& subset : member(object, "subsets")) {
    const auto& ports = member(subset, "ports");
    const auto port = ports.is_array() && !ports.empty() ? port_of(member(ports.front(), "port")) : std::uint16_t{0};
    for (const auto& address : member(subset, "addresses")) {
      const auto ip = IpAddress::parse(text_of(member(address, "ip")));
      if (ip && port != 0) found.push_back({.host = ip->text(), .port = port});
    }
  }
  if (found.size() > kMaxAdvertised) found.resize(kMaxAdvertised);
  return advertised;
}

bool is_local(const config::HostPort& address) {
  const auto ip = IpAddress::parse(address.host);
  return ip ? ip->is_loopback() : address.host == "localhost";
}

// What a server's certificate must match for the server to count as this cluster's.
struct Expectation {
  std::string authority;  // the cluster's CA in PEM; empty if it is not known
  bool names_address = true;
};

// Makes a TLS handshake with `to` and returns what is wrong, or empty if this cluster answers. The certificate is
// checked because networks reuse private addresses, so another server may answer.
std::string greet(const Api& api, const Expectation& expected, const Endpoint& to, const std::string& name,
                  Duration limit) {
  const auto outcome = ask(to, name, "", limit);
  if (!outcome.heard) return silence_text(outcome);
  if (!outcome.certificate || has_same_authority(api.certificate, *outcome.certificate, expected.authority) == false)
    return "another server";
  return !expected.names_address || outcome.certificate->covers(name) ? "" : "its certificate does not name that";
}

// Returns why `address` does not lead to this cluster; empty if it does.
std::string try_address(const Api& api, const Expectation& expected, const config::HostPort& address,
                        const Deadline& deadline) {
  const auto& relay = api.advice;
  const bool is_relay = address.host == relay.host || address.host == relay.api.address.text();
  if (is_relay && address.port == relay.api.port)
    return api.only_by_name && address.host != relay.host ? "which is routed by name" : "";
  if (!is_relay && api.on_relay_host) return "not the relay";
  const auto resolved = net::resolve(address.host, deadline.within(kStepLimit));
  if (!resolved) return "the name does not resolve";
  std::vector<std::future<std::string>> attempts;
  for (const auto& ip : std::span(*resolved).first(std::min(resolved->size(), kMaxAdvertised))) {
    attempts.push_back(run_async([&, ip] {
      return greet(api, expected, {.address = ip, .port = address.port}, address.host, deadline.within(kStepLimit));
    }));
  }
  std::string fault;
  for (auto& attempt : attempts) {
    fault = attempt.get();
    if (fault.empty()) break;
  }
  return fault;
}

std::string authority_of(const Api& api) {
  return api.kubeconfig ? api.kubeconfig->tls.authority : "";
}

// Whether the API's certificate fails verification against `authority`. A real handshake is used, since that takes
// intermediate CAs into account.
bool is_refused_by(const Api& api, const std::string& authority, const Deadline& deadline) {
  const auto client =
      tls::ClientContext::create({.verify = true, .authority = authority, .certificate = "", .key = ""});
  if (!client || !api.certificate.covers("kubernetes")) return false;
  return http::fetch({.to = api.advice.api, .tls = *client, .server = "kubernetes", .request = ""},
                     deadline.within(kStepLimit))
      .verify_failed;
}

Check check_addresses(const Api& api, const AdvertisedAddress& notice, const Advertised& advertised,
                      const Deadline& deadline) {
  const auto& [addresses, authority] = advertised;
  const auto line = [&](Status status, std::string detail, std::string fix = "") {
    return Check{.status = status,
                 .name = notice.name,
                 .detail = std::move(detail),
                 .fix = std::move(fix),
                 .affects = {Use::join}};
  };
  if (!authority.empty() && !api.certificate.is_signed_by(authority) && is_refused_by(api, authority, deadline)) {
    return line(Status::failed, fmt::format("{} is given another cluster's CA", notice.sends),
                "Put this cluster's CA in its certificate-authority-data.");
  }
  // Pods verify the Service's name, not the address.
  const Expectation expected{.authority = authority + authority_of(api), .names_address = &notice != &kEndpoints};
  if (&notice == &kKubeProxy && !addresses.empty() && std::ranges::all_of(addresses, is_local))
    return line(Status::note, fmt::format("dials {}, which needs a balancer on each worker", list_text(addresses)));
  std::vector<std::future<std::string>> attempts;
  attempts.reserve(addresses.size());
  for (const auto& address : addresses)
    attempts.push_back(run_async([&] { return try_address(api, expected, address, deadline); }));
  std::vector<std::string> faults;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (const auto fault = attempts[i].get(); !fault.empty())
      faults.push_back(fmt::format("{} ({})", addresses[i].text(), fault));
  }
  if (faults.empty() && !addresses.empty())
    return line(Status::ok, fmt::format("{} is sent to {}, which answers", notice.sends, list_text(addresses)));
  const auto& advice = api.advice;
  const auto own_port = addresses.empty() ? advice.api.port : addresses.front().port;
  auto fix = &notice == &kClusterInfo ? advice.cluster_info() : advice.kube_proxy();
  if (&notice == &kEndpoints) fix = advice.endpoints(own_port);
  if (&notice == &kEndpoints && api.only_by_name) fix = fmt::format("{}\n{}", kNameCannotHelp, fix);
  return line(Status::failed,
              fmt::format("{} is sent to {}", notice.sends, faults.empty() ? "no address" : join(faults)), fix);
}

std::optional<Check> check_advertised_address(const Api& api, const AdvertisedAddress& notice,
                                              const Deadline& deadline) {
  const auto outcome =
      api.get(fmt::format("/api/v1/namespaces/{}/{}/{}", notice.space, notice.resource, notice.object), deadline);
  const int status = outcome.response.status;
  const auto object = parse_json(outcome.response.body);
  if (status == 200 && (api.access || member(object, "data", notice.key).is_string()))
    return check_addresses(api, notice, read_advertised(notice, object), deadline);
  if (!api.access) return std::nullopt;
  const Check none{.status = Status::note,
                   .name = notice.name,
                   .detail = "this cluster has none",
                   .fix = "",
                   .affects = {Use::join}};
  return status == 404 ? none : not_checked(none, outcome, "get", notice.resource, notice.space);
}

}  // namespace

std::vector<Check> check_advertised(const Api& api, const Deadline& deadline) {
  std::vector<std::future<std::optional<Check>>> pending;
  for (const auto* notice : {&kClusterInfo, &kKubeProxy, &kEndpoints}) {
    if (api.access || notice == &kClusterInfo)
      pending.push_back(run_async([&, notice] { return check_advertised_address(api, *notice, deadline); }));
  }
  std::vector<Check> checks;
  for (auto& each : pending) {
    if (const auto check = each.get()) checks.push_back(*check);
  }
  return checks;
}

std::string try_advertised_address(const Api& api, const config::HostPort& address, const Deadline& deadline) {
  return try_address(api, {.authority = authority_of(api), .names_address = true}, address, deadline);
}

}  // namespace towline::cluster
