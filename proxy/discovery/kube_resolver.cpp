#include "proxy/discovery/kube_resolver.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/kube/port_forward.hpp"

namespace towline::target {
namespace {

using namespace std::chrono_literals;

std::string namespace_of(const config::TargetSpec& spec) {
  return std::string(config::split(spec.host, '/').front());
}

kube::ServiceFinder finder_for(const config::TargetSpec& spec, const config::Kube& choice,
                               const kube::Kubeconfig& kubeconfig) {
  return {choice, kubeconfig, namespace_of(spec), std::string(config::split(spec.host, '/').back())};
}

}  // namespace

Answer KubeService::Search::run() {
  auto result = finder.find();
  if (!result) {
    return std::unexpected(Trouble{.problem = result.error().problem,
                                   .kind = result.error().not_yet ? Trouble::Kind::awaited : Trouble::Kind::passing});
  }
  found = std::move(*result);
  std::vector<config::IpAddress> addresses;
  for (const auto& pod : found.pods) {
    if (std::ranges::count(addresses, pod.address) == 0) addresses.push_back(pod.address);
  }
  return addresses;
}

KubeService::KubeService(io::Loop& loop, const config::TargetSpec& spec, const config::Kube& choice,
                         const kube::Kubeconfig& kubeconfig)
    : KubeService(loop, spec, choice.direct || kubeconfig.files.empty(),
                  std::make_shared<Search>(finder_for(spec, choice, kubeconfig), kube::ServiceFinder::Found())) {}

KubeService::KubeService(io::Loop& loop, const config::TargetSpec& spec, bool direct,
                         const std::shared_ptr<Search>& search)
    : Host(loop, spec.name(),
           {.find = [search] { return search->run(); }, .refresh = 5s, .retry = 2s, .least_gap = 500ms}),
      loop_(loop),
      space_(namespace_of(spec)),
      direct_(direct),
      search_(search) {}

void KubeService::on_found() {
  found_ = std::move(search_->found);
}

const kube::Pod* KubeService::pod_at(const Place& place) const {
  const auto pod = std::ranges::find(found_.pods, std::get<config::IpAddress>(place), &kube::Pod::address);
  return pod == found_.pods.end() ? nullptr : &*pod;
}

std::optional<config::Endpoint> KubeService::endpoint(const Place& place, std::uint16_t port) const {
  const auto* pod = pod_at(place);
  if (!direct_ || pod == nullptr || !pod->ports.contains(port)) return std::nullopt;
  return Host::endpoint(place, pod->ports.at(port));
}

std::string KubeService::describe(const Place& place, std::uint16_t port) const {
  const auto* pod = pod_at(place);
  return pod == nullptr ? Host::describe(place, port) : fmt::format("pod:{}/{}:{}", space_, pod->name, port);
}

Connection KubeService::connect(const Place& place, std::uint16_t port, const Caller& caller) {
  const auto& pod = *pod_at(place);
  const auto own = pod.ports.find(port);
  if (own == pod.ports.end()) {
    std::vector<std::string> ports;
    ports.reserve(pod.ports.size());
    for (const auto& entry : pod.ports) ports.push_back(std::to_string(entry.first));
    return std::unexpected(NotDialled(
        fmt::format("the Service has no such TCP port; it has {}", ports.empty() ? "none" : config::join(ports))));
  }
  if (direct_) return Host::connect(place, own->second, caller);
  auto socket = io::Socket::connect(loop_, found_.access.to);
  if (!socket) return socket;
  return std::make_unique<kube::PortForward>(loop_, std::move(*socket), found_.access, space_, pod.name, own->second);
}

}  // namespace towline::target
