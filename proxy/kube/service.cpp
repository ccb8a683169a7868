#include "proxy/kube/service.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/kube/objects.hpp"
#include "proxy/net/network.hpp"

namespace towline::kube {
namespace {

using namespace std::chrono_literals;
using LookupError = ServiceFinder::LookupError;

constexpr Duration kRequestLimit = 10s;
constexpr Duration kPluginLimit = 60s;
constexpr int kPodsPerPage = 50;
constexpr int kMaxPages = 100;

std::unexpected<LookupError> missed(std::string what, std::string fix, bool not_yet = false) {
  return std::unexpected(LookupError{.problem = {.what = std::move(what), .fix = std::move(fix)}, .not_yet = not_yet});
}

std::string selector_of(const Json& service) {
  std::vector<std::string> terms;
  for (const auto& [label, value] : member(service, "spec", "selector").items())
    terms.push_back(fmt::format("{}={}", label, text_of(value)));
  return join(terms, ",");
}

std::uint16_t pod_port(const Json& pod, const Json& service_port) {
  const auto& wanted = member(service_port, "targetPort");
  if (!wanted.is_string()) return port_of(port_of(wanted) == 0 ? member(service_port, "port") : wanted);
  for (const bool init : {false, true}) {
    for (const auto& container : member(pod, "spec", init ? "initContainers" : "containers")) {
      // A sidecar is an init container that keeps running.
      if (init && text_of(member(container, "restartPolicy")) != "Always") continue;
      for (const auto& port : member(container, "ports")) {
        if (text_of(member(port, "name")) == text_of(wanted)) return port_of(member(port, "containerPort"));
      }
    }
  }
  return 0;
}

void classify_pods(const Json& service, const Json& list, std::vector<Pod>& ready, std::vector<Pod>& starting) {
  for (const auto& item : member(list, "items")) {
    const auto address = IpAddress::parse(text_of(member(item, "status", "podIP")));
    if (!address || !member(item, "metadata", "deletionTimestamp").is_null()) continue;
    auto& pod = (is_ready(item) ? ready : starting).emplace_back();
    pod.name = text_of(member(item, "metadata", "name"));
    pod.address = *address;
    for (const auto& port : member(service, "spec", "ports")) {
      const auto protocol = text_of(member(port, "protocol"));
      if (const auto own = pod_port(item, port); own != 0 && (protocol.empty() || protocol == "TCP"))
        pod.ports[port_of(member(port, "port"))] = own;
    }
  }
}

}  // namespace

ServiceFinder::ServiceFinder(config::KubeOptions choice, Kubeconfig kubeconfig, std::string namespace_name,
                             std::string name)
    : choice_(std::move(choice)),
      kubeconfig_(std::move(kubeconfig)),
      namespace_name_(std::move(namespace_name)),
      name_(std::move(name)) {
  choice_.context = kubeconfig_.context;  // so that `kubectl config use-context` does not move the route
}

std::expected<http::Response, LookupError> ServiceFinder::get(ApiAccess& access, std::string_view verb,
                                                              std::string_view resource, const std::string& rest) {
  const auto& server = access.server.address;
  const auto addresses = access.to.port != 0 ? std::vector{access.to.address} : net::resolve(server.host);
  if (!addresses) return missed(fmt::format("the API server {}: {}", server.text(), addresses.error()), "");
  const auto outcome = access.fetch_from_any(
      *addresses, fmt::format("/api/v1/namespaces/{}/{}{}", namespace_name_, resource, rest), kRequestLimit);
  if (!outcome.done()) {
    return missed(fmt::format("the API server {}: {}", server.text(), outcome.reason),
                  outcome.verify_failed ? "Check the kubeconfig's certificate-authority and tls-server-name." : "");
  }
  const int status = outcome.response.status;
  if (status == 200) return outcome.response;
  if (status == 404) return missed("the Service does not exist yet", "", true);
  if (status == 401) credentials_.forget();
  return std::unexpected(LookupError{.problem = explain_refusal(outcome.response, verb, resource, namespace_name_)});
}

std::expected<ServiceFinder::Found, LookupError> ServiceFinder::find() {
  // Read the kubeconfig again, since tokens and certificates are rotated. If that fails, keep the old one: the file may
  // be half written.
  if (auto fresh = load_kubeconfig(choice_)) kubeconfig_ = std::move(*fresh);
  auto access = credentials_.access(kubeconfig_, kPluginLimit);
  if (!access) return std::unexpected(LookupError{.problem = access.error()});
  const auto described = get(*access, "get", "services", "/" + name_);
  if (!described) return std::unexpected(described.error());
  const auto service = parse_json(described->body);
  const auto selector = selector_of(service);
  if (selector.empty()) return missed("the Service has no selector", "Name one that leads to pods.", true);
  std::vector<Pod> ready;
  std::vector<Pod> starting;
  std::string next;
  for (int page = 0; page == 0 || (!next.empty() && page < kMaxPages); ++page) {
    const auto listed = get(*access, "list", "pods",
                            fmt::format("?labelSelector={}&fieldSelector=status.phase%3DRunning&{}",
                                        http::percent_encoded(selector), page_query(kPodsPerPage, next)));
    if (!listed) return std::unexpected(listed.error());
    const auto list = parse_json(listed->body);
    classify_pods(service, list, ready, starting);
    next = text_of(member(list, "metadata", "continue"));
  }
  // If no pod is ready, use those that are running, since a Juju controller is dialled before it is ready.
  auto& pods = ready.empty() ? starting : ready;
  if (pods.empty()) return missed("the Service has no running pod yet", "", true);
  return Found{.access = std::move(*access), .pods = std::move(pods)};
}

}  // namespace towline::kube
