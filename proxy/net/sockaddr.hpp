#pragma once

#include <uv.h>

#include "proxy/base/ip.hpp"

namespace towline::net {

// An endpoint as the socket calls take and give it.
class SockAddr {
 public:
  SockAddr() = default;
  explicit SockAddr(const Endpoint& endpoint);

  static Endpoint endpoint_of(const sockaddr* address);
  // The number of ones in a netmask.
  static unsigned prefix_of(const sockaddr* mask);
  [[nodiscard]] Endpoint endpoint() const { return endpoint_of(get()); }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] socklen_t size() const { return size_; }
  socklen_t* size_out() { return &size_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = sizeof(storage_);
};

}  // namespace towline::net
