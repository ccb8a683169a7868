#include "proxy/discovery/kube_resolver.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/kube/port_forward.hpp"

namespace towline::discovery {

using namespace std::chrono_literals;

ResolveResult KubeResolver::Search::run() {
  auto result = finder.find();
  if (!result) {
    return std::unexpected(
        ResolveError{.problem = result.error().problem,
                     .kind = result.error().not_yet ? ResolveError::Kind::pending : ResolveError::Kind::transient});
  }
  found = std::move(*result);
  std::vector<IpAddress> addresses;
  for (const auto& pod : found.pods) {
    if (std::ranges::count(addresses, pod.address) == 0) addresses.push_back(pod.address);
  }
  return addresses;
}

KubeResolver::KubeResolver(event::Loop& loop, const config::KubeTarget& spec, const config::KubeOptions& choice,
                           const kube::Kubeconfig& kubeconfig)
    : KubeResolver(loop, spec, choice.direct || kubeconfig.files.empty(),
                   std::make_shared<Search>(kube::ServiceFinder(choice, kubeconfig, spec.namespace_name, spec.service),
                                            kube::ServiceFinder::Found())) {}

KubeResolver::KubeResolver(event::Loop& loop, const config::KubeTarget& spec, bool direct,
                           const std::shared_ptr<Search>& search)
    : Resolver(loop, spec.name(),
               {.find = [search] { return search->run(); }, .interval = 5s, .retry = 2s, .min_interval = 500ms}),
      namespace_name_(spec.namespace_name),
      direct_(direct),
      search_(search) {}

void KubeResolver::on_found() {
  found_ = std::move(search_->found);
}

const kube::Pod* KubeResolver::pod_at(const target::Destination& destination) const {
  const auto pod = std::ranges::find(found_.pods, std::get<IpAddress>(destination), &kube::Pod::address);
  return pod == found_.pods.end() ? nullptr : &*pod;
}

std::optional<Endpoint> KubeResolver::endpoint(const target::Destination& destination, std::uint16_t port) const {
  const auto* pod = pod_at(destination);
  if (!direct_ || pod == nullptr || !pod->ports.contains(port)) return std::nullopt;
  return Resolver::endpoint(destination, pod->ports.at(port));
}

std::string KubeResolver::describe(const target::Destination& destination, std::uint16_t port) const {
  const auto* pod = pod_at(destination);
  return pod == nullptr ? Resolver::describe(destination, port)
                        : fmt::format("pod:{}/{}:{}", namespace_name_, pod->name, port);
}

target::DialResult KubeResolver::connect(const target::Destination& destination, std::uint16_t port,
                                         const target::ClientInfo& client_info) {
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
  return std::make_unique<kube::PortForward>(loop(), std::move(*socket), found_.access, namespace_name_, pod.name,
                                             own->second);
}

}  // namespace towline::discovery
