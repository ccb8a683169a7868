#include "proxy/cluster/advertised.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/text.hpp"
#include "proxy/io/network.hpp"
#include "proxy/kube/json.hpp"

namespace towline::cluster {
namespace {

using kube::member;
using kube::text_of;
using Status = Check::Status;

constexpr std::chrono::seconds kStepLimit{3};
constexpr std::chrono::seconds kPluginTime{5};
constexpr std::size_t kMostAdvertised = 16;

// Where a cluster writes its API's address.
struct Notice {
  const char* name;
  const char* space;
  const char* resource;
  const char* object;
  const char* key;  // of the ConfigMap's kubeconfig
  const char* sends;
};

constexpr Notice kClusterInfo{.name = "cluster-info",
                              .space = "kube-public",
                              .resource = "configmaps",
                              .object = "cluster-info",
                              .key = "kubeconfig",
                              .sends = "`kubeadm join`"};
constexpr Notice kKubeProxy{.name = "kube-proxy",
                            .space = "kube-system",
                            .resource = "configmaps",
                            .object = "kube-proxy",
                            .key = "kubeconfig.conf",
                            .sends = "kube-proxy"};
constexpr Notice kEndpoints{.name = "Endpoints",
                            .space = "default",
                            .resource = "endpoints",
                            .object = "kubernetes",
                            .key = nullptr,
                            .sends = "every pod"};

std::vector<config::Address> addresses_in(const Notice& notice, const kube::Json& object) {
  std::vector<config::Address> found;
  if (notice.key != nullptr) {
    const auto documents = yaml::parse(text_of(member(object, "data", notice.key)), "");
    if (!documents || documents->empty()) return found;
    for (const auto* cluster : (*documents->front())["clusters"].items()) {
      if (const auto server = kube::Server::parse((*cluster)["cluster"]["server"].text))
        found.push_back(server->address);
    }
  }
  for (const auto& subset : member(object, "subsets")) {
    const auto& ports = member(subset, "ports");
    const auto port =
        ports.is_array() && !ports.empty() ? kube::port_of(member(ports.front(), "port")) : std::uint16_t{0};
    for (const auto& address : member(subset, "addresses")) {
      const auto ip = config::IpAddress::parse(text_of(member(address, "ip")));
      if (ip && port != 0) found.push_back({.host = ip->text(), .port = port});
    }
  }
  if (found.size() > kMostAdvertised) found.resize(kMostAdvertised);
  return found;
}

bool is_local(const config::Address& address) {
  const auto ip = config::IpAddress::parse(address.host);
  return ip ? ip->is_loopback() : address.host == "localhost";
}

// Private addresses repeat, so what answers at one may be a stranger. Empty if it is this cluster.
std::string greet(const Api& api, const kube::Access* access, const config::Endpoint& to, const std::string& name,
                  Duration limit) {
  const auto outcome =
      access != nullptr
          ? http::fetch({.to = to, .tls = access->tls, .server = access->name_to_verify, .request = ""}, limit)
          : ask(to, api.remedies.host, "", limit);
  if (!outcome.heard) return silence_text(outcome);
  if (outcome.distrusted || !outcome.certificate || outcome.certificate->issuer() != api.certificate.issuer())
    return "another server";
  return name.empty() || outcome.certificate->covers(name) ? "" : "its certificate does not name that";
}

// What is wrong with it; empty if nothing.
std::string try_address(const Api& api, const Notice& notice, const kube::Access* access,
                        const config::Address& address, const Deadline& deadline) {
  const auto& relay = api.remedies;
  const bool is_relay = address.host == relay.host || address.host == relay.api.address.text();
  if (is_relay && address.port == relay.api.port) return "";
  if (!is_relay && api.on_relay_host) return "not the relay";
  const auto resolved = io::resolve(address.host, deadline.within(kStepLimit));
  if (!resolved) return "the name does not resolve";
  const auto name = &notice == &kEndpoints ? "" : address.host;  // pods verify the Service's
  std::vector<std::future<std::string>> attempts;
  for (const auto& ip : std::span(*resolved).first(std::min(resolved->size(), kMostAdvertised))) {
    attempts.push_back(beside([&, ip] {
      return greet(api, access, {.address = ip, .port = address.port}, name, deadline.within(kStepLimit));
    }));
  }
  std::string fault;
  for (auto& attempt : attempts) {
    fault = attempt.get();
    if (fault.empty()) break;
  }
  return fault;
}

Check check_addresses(const Api& api, const Notice& notice, const kube::Access* access,
                      const std::vector<config::Address>& addresses, const Deadline& deadline) {
  const auto line = [&](Status status, std::string detail, std::string fix = "") {
    return Check{.status = status, .name = notice.name, .detail = std::move(detail), .fix = std::move(fix)};
  };
  if (&notice == &kKubeProxy && !addresses.empty() && std::ranges::all_of(addresses, is_local))
    return line(Status::note,
                fmt::format("dials {}, which needs a balancer on each worker", config::list_text(addresses)));
  std::vector<std::future<std::string>> attempts;
  attempts.reserve(addresses.size());
  for (const auto& address : addresses)
    attempts.push_back(beside([&] { return try_address(api, notice, access, address, deadline); }));
  std::vector<std::string> faults;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (const auto fault = attempts[i].get(); !fault.empty())
      faults.push_back(fmt::format("{} ({})", addresses[i].text(), fault));
  }
  if (faults.empty() && !addresses.empty())
    return line(Status::ok, fmt::format("{} is sent to {}, which answers", notice.sends, config::list_text(addresses)));
  const auto& remedies = api.remedies;
  const auto own_port = addresses.empty() ? remedies.api.port : addresses.front().port;
  auto fix = &notice == &kClusterInfo ? remedies.cluster_info() : remedies.kube_proxy();
  if (&notice == &kEndpoints) fix = remedies.endpoints(own_port);
  return line(Status::failed,
              fmt::format("{} is sent to {}", notice.sends, faults.empty() ? "no address" : config::join(faults)), fix);
}

std::optional<Check> check_notice(const Api& api, const Notice& notice, const kube::Access* access,
                                  const Deadline& deadline) {
  const auto path = fmt::format("/api/v1/namespaces/{}/{}/{}", notice.space, notice.resource, notice.object);
  const auto outcome = access != nullptr ? http::fetch(access->call(path), deadline.within(kStepLimit))
                                         : ask(api.remedies.api, api.remedies.host, path, deadline.within(kStepLimit));
  const int status = outcome.response.status;
  const auto object = kube::parse_json(outcome.response.body);
  if (status == 200 && (access != nullptr || member(object, "data", notice.key).is_string()))
    return check_addresses(api, notice, access, addresses_in(notice, object), deadline);
  if (access == nullptr) return std::nullopt;
  if (status == 404)
    return Check{.status = Status::note, .name = notice.name, .detail = "this cluster has none", .fix = ""};
  const auto refusal = outcome.done() ? kube::explain_refusal(outcome.response, "get", notice.resource, notice.space)
                                      : Problem{.what = outcome.reason, .fix = "Try again."};
  return Check{.status = status == 403 ? Status::note : Status::failed,
               .name = notice.name,
               .detail = "not checked: " + refusal.what,
               .fix = refusal.fix};
}

// Credentials go only to a server that the kubeconfig's CA vouches for. Its name is another check's matter.
std::expected<kube::Access, Check> log_in(const Api& api, const kube::Kubeconfig& kubeconfig,
                                          const Deadline& deadline) {
  const auto failure = [](const Problem& found) {
    return std::unexpected(
        Check{.status = Status::failed, .name = "kubeconfig", .detail = found.what, .fix = found.fix});
  };
  auto access = kube::Credentials().access(kubeconfig, deadline.within(kPluginTime));
  if (!access) return failure(access.error());
  access->to = api.remedies.api;
  for (const auto& name : {api.remedies.host, std::string("kubernetes")}) {
    if (!api.certificate.covers(access->name_to_verify)) access->name_to_verify = name;
  }
  const auto outcome = http::fetch(access->call("/api"), deadline.within(kStepLimit));
  if (!outcome.done() && !outcome.distrusted)
    return failure({.what = "a request with its credentials failed: " + outcome.reason,
                    .fix = "Try again, and see the API server's log."});
  if (!outcome.done()) {
    return failure(
        {.what = fmt::format("{} is not the server that its CA expects: {}", api.remedies.host, outcome.reason),
         .fix = "Check that the relay and the context are for one cluster, or get the kubeconfig from it again."});
  }
  if (outcome.response.status == 401) return failure(kube::explain_refusal(outcome.response, "", "", ""));
  return *access;
}

Check describe_kubeconfig(const Api& api, const kube::Kubeconfig& kubeconfig) {
  const auto relay = config::host_and_port(api.remedies.host, api.remedies.api.port);
  Check check{.status = kubeconfig.tls.verify ? Status::ok : Status::note,
              .name = "kubeconfig",
              .detail = kubeconfig.tls.verify ? "its CA signed the certificate"
                                              : "it skips verification, so the CA is not checked",
              .fix = ""};
  if (kubeconfig.tls.verify && !kubeconfig.server_name.empty() && !api.certificate.covers(kubeconfig.server_name)) {
    check.status = Status::failed;
    check.detail = fmt::format("the certificate does not have its tls-server-name, {}", kubeconfig.server_name);
    check.fix = "Change that to kubernetes, which every API server is called.";
  } else if (kubeconfig.server.address.text() != relay && !api.on_relay_host && kubeconfig.files.size() == 1) {
    check.fix = fmt::format("It dials {}. To go through the relay:\n  {}", kubeconfig.server.address.text(),
                            io::shell_line({"towline", "rewrite", kubeconfig.files.front(), "--context",
                                            kubeconfig.context, "--address", relay, "--in-place"}));
  }
  return check;
}

}  // namespace

std::vector<Check> check_advertised(const Api& api, const Deadline& deadline) {
  if (!api.kubeconfig) {
    const auto check = check_notice(api, kClusterInfo, nullptr, deadline);
    return check ? std::vector{*check} : std::vector<Check>();
  }
  const auto access = log_in(api, *api.kubeconfig, deadline);
  if (!access) return {access.error()};
  std::vector<std::future<std::optional<Check>>> pending;
  for (const auto* notice : {&kClusterInfo, &kKubeProxy, &kEndpoints})
    pending.push_back(beside([&, notice] { return check_notice(api, *notice, &*access, deadline); }));
  std::vector checks{describe_kubeconfig(api, *api.kubeconfig)};
  for (auto& each : pending) {
    if (const auto check = each.get()) checks.push_back(*check);
  }
  return checks;
}

}  // namespace towline::cluster
