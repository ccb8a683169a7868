#include <algorithm>
#include <map>

#include "proxy/base/text.hpp"
#include "proxy/discovery/providers.hpp"
#include "proxy/kube/objects.hpp"
#include "proxy/kube/port_forward.hpp"

namespace towline::discovery {
namespace {

using namespace std::chrono_literals;
using Kind = ResolveError::Kind;

constexpr Duration kRequestLimit = 10s;
constexpr Duration kPluginLimit = 60s;
constexpr int kPodsPerPage = 50;
constexpr int kMaxPages = 100;

struct Pod {
  std::string name;
  IpAddress address;
  std::map<std::uint16_t, std::uint16_t> ports;  // Service port -> the pod's port
};

struct Found {
  kube::ApiAccess access;
  std::vector<Pod> pods;
};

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
    auto& pod = (kube::is_ready(item) ? ready : starting).emplace_back();
    pod.name = text_of(member(item, "metadata", "name"));
    pod.address = *address;
    for (const auto& port : member(service, "spec", "ports")) {
      const auto protocol = text_of(member(port, "protocol"));
      if (const auto own = pod_port(item, port); own != 0 && (protocol.empty() || protocol == "TCP"))
        pod.ports[port_of(member(port, "port"))] = own;
    }
  }
}

// Looks up the pods behind a Service. It blocks, and only the look-up's thread may touch it until on_answer().
struct PodSearch {
  std::expected<Json, ResolveError> get(std::string_view verb, std::string_view resource, const std::string& rest) {
    auto& access = found.access;
    const auto& server = access.server.address;
    const auto outcome =
        access.fetch(fmt::format("/api/v1/namespaces/{}/{}{}", spec.namespace_name, resource, rest), kRequestLimit);
    if (!outcome.done()) {
      return unresolved(
          Kind::transient, fmt::format("the API server {}: {}", server.text(), outcome.reason),
          outcome.verify_failed ? "Check the kubeconfig's certificate-authority and tls-server-name." : "");
    }
    const int status = outcome.response.status;
    if (status == 200) return parse_json(outcome.response.body);
    if (status == 404) return unresolved(Kind::pending, "the Service does not exist yet");
    if (status == 401) credentials.forget();
    return Unresolved(
        ResolveError{.problem = kube::explain_refusal(outcome.response, verb, resource, spec.namespace_name)});
  }

  ResolveResult run() {
    // Read the kubeconfig again, since tokens and certificates are rotated. If that fails, keep the old one: the file
    // may be half written.
    if (auto fresh = kube::load_kubeconfig(choice)) kubeconfig = std::move(*fresh);
    auto access = credentials.access(kubeconfig, kPluginLimit);
    if (!access) return Unresolved(ResolveError{.problem = access.error()});
    found = {.access = std::move(*access), .pods = {}};
    const auto service = get("get", "services", "/" + spec.service);
    if (!service) return Unresolved(service.error());
    const auto selector = kube::selector_of(*service);
    if (selector.empty())
      return unresolved(Kind::pending, "the Service has no selector", "Name one that leads to pods.");
    std::vector<Pod> starting;
    std::string next;
    for (int page = 0; page == 0 || (!next.empty() && page < kMaxPages); ++page) {
      const auto list = get("list", "pods",
                            fmt::format("?labelSelector={}&fieldSelector=status.phase%3DRunning&{}",
                                        http::percent_encoded(selector), kube::page_query(kPodsPerPage, next)));
      if (!list) return Unresolved(list.error());
      classify_pods(*service, *list, found.pods, starting);
      next = text_of(member(*list, "metadata", "continue"));
    }
    // If no pod is ready, use those that are running, since a Juju controller is dialled before it is ready.
    if (found.pods.empty()) found.pods = std::move(starting);
    if (found.pods.empty()) return unresolved(Kind::pending, "the Service has no running pod yet");
    std::vector<IpAddress> addresses;
    for (const auto& pod : found.pods) {
      if (std::ranges::count(addresses, pod.address) == 0) addresses.push_back(pod.address);
    }
    return addresses;
  }

  config::KubeTarget spec;
  config::KubeOptions choice;
  kube::Kubeconfig kubeconfig;
  kube::Credentials credentials;
  Found found;
};

// Provides the pods of a Kubernetes Service. They are dialled through the API server, or by their addresses if
// `direct`.
class KubeResolver final : public Resolver {
 public:
  KubeResolver(event::Loop& loop, const std::shared_ptr<PodSearch>& search)
      : Resolver(loop, search->spec.name(),
                 {.find = [search] { return search->run(); }, .interval = 5s, .retry = 2s, .min_interval = 500ms}),
        namespace_name_(search->spec.namespace_name),
        direct_(search->choice.direct || search->kubeconfig.files.empty()),
        search_(search) {}

  target::DialResult connect(const target::Destination& destination, std::uint16_t port,
                             const target::ClientInfo& client_info) override {
    const auto& pod = *pod_at(destination);
    const auto own = pod.ports.find(port);
    if (own == pod.ports.end()) {
      std::vector<std::string> ports;
      ports.reserve(pod.ports.size());
      for (const auto& entry : pod.ports) ports.push_back(std::to_string(entry.first));
      return std::unexpected(target::DialError(
          fmt::format("the Service has no such TCP port; it has {}", ports.empty() ? "none" : join(ports))));
    }
    if (direct_) return Resolver::connect(destination, own->second, client_info);
    auto socket = net::Socket::connect(loop(), found_.access.to);
    if (!socket) return socket;
    return kube::forward_port(loop(), std::move(*socket), found_.access, namespace_name_, pod.name, own->second);
  }

  [[nodiscard]] std::optional<Endpoint> endpoint(const target::Destination& destination,
                                                 std::uint16_t port) const override {
    const auto* pod = pod_at(destination);
    if (!direct_ || pod == nullptr || !pod->ports.contains(port)) return std::nullopt;
    return Resolver::endpoint(destination, pod->ports.at(port));
  }

  [[nodiscard]] std::string describe(const target::Destination& destination, std::uint16_t port) const override {
    const auto* pod = pod_at(destination);
    return pod == nullptr ? Resolver::describe(destination, port)
                          : fmt::format("pod:{}/{}:{}", namespace_name_, pod->name, port);
  }

 private:
  void on_answer() override {
    if (found_since(Duration{0})) found_ = std::move(search_->found);
  }

  [[nodiscard]] const Pod* pod_at(const target::Destination& destination) const {
    const auto pod = std::ranges::find(found_.pods, std::get<IpAddress>(destination), &Pod::address);
    return pod == found_.pods.end() ? nullptr : &*pod;
  }

  std::string namespace_name_;
  bool direct_;
  std::shared_ptr<PodSearch> search_;
  Found found_;
};

}  // namespace

Provided Providers::provider_for(const config::KubeTarget& spec, const Context& context) {
  const auto& options = context.config.kube;
  const auto search = searches_.get({spec, fmt::format("{} {}", options.direct, context.kubeconfig.summary())}, [&] {
    PodSearch pods{.spec = spec, .choice = options, .kubeconfig = context.kubeconfig, .credentials = {}, .found = {}};
    pods.choice.context = pods.kubeconfig.context;  // so that `kubectl config use-context` does not move the route
    return std::make_shared<KubeResolver>(loop_, std::make_shared<PodSearch>(std::move(pods)));
  });
  return {.provider = search, .resolver = search.get()};
}

}  // namespace towline::discovery
