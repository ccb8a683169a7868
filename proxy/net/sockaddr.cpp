#include "proxy/net/sockaddr.hpp"

#include <bit>
#include <cstring>

namespace towline::net {
namespace {

template <class T>
std::span<const std::uint8_t> bytes_of(const T& value) {
  return {reinterpret_cast<const std::uint8_t*>(&value), sizeof(value)};
}

}  // namespace

SockAddr::SockAddr(const Endpoint& endpoint) {
  const auto store = [this](const auto& address) {
    std::memcpy(&storage_, &address, sizeof(address));
    size_ = sizeof(address);
  };
  const auto bytes = endpoint.address.bytes();
  if (endpoint.address.is_v4()) {
    sockaddr_in v4{};
    v4.sin_family = AF_INET;
    v4.sin_port = htons(endpoint.port);
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof(v4.sin_addr));
    store(v4);
  } else {
    sockaddr_in6 v6{};
    v6.sin6_family = AF_INET6;
    v6.sin6_port = htons(endpoint.port);
    v6.sin6_scope_id = endpoint.address.scope();
    std::memcpy(&v6.sin6_addr, bytes.data(), sizeof(v6.sin6_addr));
    store(v6);
  }
}

unsigned SockAddr::prefix_of(const sockaddr* mask) {
  const auto address = endpoint_of(mask).address;
  unsigned bits = 0;
  for (const auto byte : address.bytes()) bits += static_cast<unsigned>(std::popcount(byte));
  return bits;
}

Endpoint SockAddr::endpoint_of(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, address, sizeof(v4));
    return {.address = IpAddress::from_bytes(bytes_of(v4.sin_addr)), .port = ntohs(v4.sin_port)};
  }
  sockaddr_in6 v6{};
  std::memcpy(&v6, address, sizeof(v6));
  return {.address = IpAddress::from_bytes(bytes_of(v6.sin6_addr), v6.sin6_scope_id), .port = ntohs(v6.sin6_port)};
}

}  // namespace towline::net
