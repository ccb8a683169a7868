#pragma once

#include <cstdint>

namespace towline::cluster {

constexpr std::uint16_t kApiPort = 6443;
constexpr std::uint16_t kMicrok8sApiPort = 16443;
constexpr std::uint16_t kKonnectivityPort = 8132;
constexpr std::uint16_t kJoinPort = 9443;
constexpr std::uint16_t kJujuPort = 17070;

}  // namespace towline::cluster
