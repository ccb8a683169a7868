#pragma once

#include <cstdint>

#include "config/ports.hpp"

namespace towline::cluster {

constexpr std::uint16_t kApiPort = 6443;
constexpr std::uint16_t kMicrok8sApiPort = 16443;
constexpr std::uint16_t kKonnectivityPort = 8132;
constexpr std::uint16_t kJoinPort = 9443;
constexpr std::uint16_t kJujuPort = 17070;

enum class Role : std::uint8_t { other, api, konnectivity, join, juju };

// One of a controller's ports, as the relay offers it.
struct Port {
  // With the role that the controller's own port usually has.
  static Port usual(const config::PortMap& map);

  config::PortMap map;
  Role role = Role::other;
};

inline Port Port::usual(const config::PortMap& map) {
  switch (map.target_port()) {
    case kApiPort:
    case kMicrok8sApiPort:
      return {.map = map, .role = Role::api};
    case kKonnectivityPort:
      return {.map = map, .role = Role::konnectivity};
    case kJoinPort:
      return {.map = map, .role = Role::join};
    case kJujuPort:
      return {.map = map, .role = Role::juju};
    default:
      return {.map = map, .role = Role::other};
  }
}

}  // namespace towline::cluster
