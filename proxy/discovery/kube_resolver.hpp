#pragma once

#include "proxy/discovery/resolver.hpp"
#include "proxy/kube/service.hpp"

namespace towline::target {

// The pods of a Kubernetes Service, by their addresses. They are dialled through the API server, or `direct`.
class KubeService final : public Host {
 public:
  KubeService(io::Loop& loop, const config::TargetSpec& spec, const config::Kube& choice,
              const kube::Kubeconfig& kubeconfig);

  Connection connect(const Place& place, std::uint16_t port, const Caller& caller) override;
  [[nodiscard]] std::optional<config::Endpoint> endpoint(const Place& place, std::uint16_t port) const override;
  [[nodiscard]] std::string describe(const Place& place, std::uint16_t port) const override;

 private:
  // The look-up's thread has it until on_found().
  struct Search {
    Answer run();

    kube::ServiceFinder finder;
    kube::ServiceFinder::Found found;
  };

  KubeService(io::Loop& loop, const config::TargetSpec& spec, bool direct, const std::shared_ptr<Search>& search);
  void on_found() override;
  [[nodiscard]] const kube::Pod* pod_at(const Place& place) const;

  io::Loop& loop_;
  std::string space_;
  bool direct_;
  std::shared_ptr<Search> search_;
  kube::ServiceFinder::Found found_;
};

}  // namespace towline::target
