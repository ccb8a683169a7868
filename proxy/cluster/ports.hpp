#pragma once

#include <cstdint>

#include "config/ports.hpp"

namespace towline::cluster {

constexpr std::uint16_t kApiPort = 6443;
constexpr std::uint16_t kMicrok8sApiPort = 16443;
constexpr std::uint16_t kKonnectivityPort = 8132;
constexpr std::uint16_t kJoinPort = 9443;
constexpr std::uint16_t kJujuPort = 17070;
constexpr std::uint16_t kSupervisorPort = 9345;
constexpr std::uint16_t kClusterAgentPort = 25000;
constexpr std::uint16_t kTalosApiPort = 50000;
constexpr std::uint16_t kTrustdPort = 50001;

enum class PortRole : std::uint8_t {
  other,
  api,
  konnectivity,
  join,  // k0s's, for further controllers
  juju,
  supervisor,     // RKE2's
  cluster_agent,  // microk8s's
  talos_api,
  trustd,  // Talos's, which gives a joining node its certificate
};

// One of a controller's ports, as the relay offers it.
struct ControllerPort {
  // Gives `map` the role that its target port usually has.
  static ControllerPort usual(const config::PortMap& map);

  config::PortMap map;
  PortRole role = PortRole::other;
  bool named = false;  // the user gave its number, so it has to answer on any cluster
};

inline ControllerPort ControllerPort::usual(const config::PortMap& map) {
  switch (map.target_port()) {
    case kApiPort:
    case kMicrok8sApiPort:
      return {.map = map, .role = PortRole::api};
    case kKonnectivityPort:
      return {.map = map, .role = PortRole::konnectivity};
    case kJoinPort:
      return {.map = map, .role = PortRole::join};
    case kJujuPort:
      return {.map = map, .role = PortRole::juju};
    case kSupervisorPort:
      return {.map = map, .role = PortRole::supervisor};
    case kClusterAgentPort:
      return {.map = map, .role = PortRole::cluster_agent};
    case kTalosApiPort:
      return {.map = map, .role = PortRole::talos_api};
    case kTrustdPort:
      return {.map = map, .role = PortRole::trustd};
    default:
      return {.map = map, .role = PortRole::other};
  }
}

}  // namespace towline::cluster
