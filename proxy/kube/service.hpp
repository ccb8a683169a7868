#pragma once

#include <map>

#include "proxy/kube/credentials.hpp"

namespace towline::kube {

struct Pod {
  std::string name;
  config::IpAddress address;
  std::map<std::uint16_t, std::uint16_t> ports;  // the Service's, and the pod's own for each
};

// Finds the pods behind a Service. It blocks, and is for one thread at a time.
class ServiceFinder {
 public:
  struct Found {
    Access access;
    std::vector<Pod> pods;  // never none
  };

  struct Miss {
    Problem problem;
    bool not_yet = false;  // the API server has answered, and has no such pod
  };

  ServiceFinder(config::Kube choice, Kubeconfig kubeconfig, std::string space, std::string name);

  std::expected<Found, Miss> find();

 private:
  std::expected<http::Response, Miss> get(Access& access, std::string_view verb, std::string_view resource,
                                          const std::string& rest);

  config::Kube choice_;
  Kubeconfig kubeconfig_;
  Credentials credentials_;
  std::string space_;
  std::string name_;
};

}  // namespace towline::kube
