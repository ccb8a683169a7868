#pragma once

#include <map>

#include "proxy/kube/credentials.hpp"

namespace towline::kube {

struct Pod {
  std::string name;
  IpAddress address;
  std::map<std::uint16_t, std::uint16_t> ports;  // Service port -> the pod's port
};

// Finds the pods behind a Service. It blocks, and is for one thread at a time.
class ServiceFinder {
 public:
  struct Found {
    ApiAccess access;
    std::vector<Pod> pods;  // never empty
  };

  struct LookupError {
    Problem problem;
    bool not_yet = false;  // the API server answered, but the Service or its pods are missing
  };

  ServiceFinder(config::KubeOptions choice, Kubeconfig kubeconfig, std::string namespace_name, std::string name);

  std::expected<Found, LookupError> find();

 private:
  std::expected<http::Response, LookupError> get(ApiAccess& access, std::string_view verb, std::string_view resource,
                                                 const std::string& rest);

  config::KubeOptions choice_;
  Kubeconfig kubeconfig_;
  Credentials credentials_;
  std::string namespace_name_;
  std::string name_;
};

}  // namespace towline::kube
