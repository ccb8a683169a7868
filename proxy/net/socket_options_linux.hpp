#pragma once

#include <sys/socket.h>

#include "proxy/net/sockaddr.hpp"

namespace towline::net {

inline bool set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

// What the system does not fill in is zero.
template <class T = int>
T get_option(int fd, int level, int name) {
  T value{};
  socklen_t size = sizeof(value);
  getsockopt(fd, level, name, &value, &size);
  return value;
}

// Sets SO_REUSEPORT, and returns what it was.
inline bool exchange_reuse_port(int fd, bool shared) {
  const bool before = get_option(fd, SOL_SOCKET, SO_REUSEPORT) != 0;
  set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared ? 1 : 0);
  return before;
}

inline Endpoint local_endpoint(int fd) {
  SockAddr local;
  getsockname(fd, local.get(), local.size_out());
  return local.endpoint();
}

}  // namespace towline::net
