#pragma once

#include "proxy/discovery/resolver.hpp"
#include "proxy/kube/service.hpp"

namespace towline::discovery {

// Finds the pods of a Kubernetes Service. They are dialled through the API server, or by their addresses if `direct`.
class KubeResolver final : public Resolver {
 public:
  KubeResolver(event::Loop& loop, const config::KubeTarget& spec, const config::KubeOptions& choice,
               const kube::Kubeconfig& kubeconfig);

  target::DialResult connect(const target::Destination& destination, std::uint16_t port,
                             const target::ClientInfo& client_info) override;
  [[nodiscard]] std::optional<Endpoint> endpoint(const target::Destination& destination,
                                                 std::uint16_t port) const override;
  [[nodiscard]] std::string describe(const target::Destination& destination, std::uint16_t port) const override;

 private:
  // The state of a look-up. Only the look-up's thread may touch it until on_found().
  struct Search {
    ResolveResult run();

    kube::ServiceFinder finder;
    kube::ServiceFinder::Found found;
  };

  KubeResolver(event::Loop& loop, const config::KubeTarget& spec, bool direct, const std::shared_ptr<Search>& search);
  void on_found() override;
  [[nodiscard]] const kube::Pod* pod_at(const target::Destination& destination) const;

  std::string namespace_name_;
  bool direct_;
  std::shared_ptr<Search> search_;
  kube::ServiceFinder::Found found_;
};

}  // namespace towline::discovery
