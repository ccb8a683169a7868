#pragma once

#include "proxy/cluster/rewrite/rewrite_plan.hpp"

// What k3s and RKE2 share. They have one format of config.yaml, and a file need not show whose it is.
namespace towline::cluster::rancher {

constexpr std::uint16_t kSupervisorPort = 9345;  // RKE2's

extern const FileFormat kConfig;

// A server, as doctor's advice names it.
struct Server {
  [[nodiscard]] std::string names_fix(const RelayAddress& relay) const {
    return fix("add " + relay.host + " to the list tls-san");
  }
  [[nodiscard]] std::string endpoints_fix(const RelayAddress& relay) const {
    return fix("set advertise-address: " + relay.api.address.text());
  }
  [[nodiscard]] std::string fix(const std::string& change) const;

  std::string_view name;
  std::string_view restart;
};

}  // namespace towline::cluster::rancher
