#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <set>
#include <string>
#include <string_view>

namespace towline::os {

// Calls bind or connect with a Unix socket's path. An @ at its start means the abstract namespace.
inline bool at_unix_path(int fd, std::string_view path, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const auto size = path.copy(address.sun_path, sizeof(address.sun_path));
  if (path.starts_with('@')) address.sun_path[0] = '\0';
  return call(fd, reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size)) == 0;
}

// The paths of this network namespace's abstract listeners that start with `prefix`. It blocks.
std::set<std::string> list_unix_paths(std::string_view prefix);

}  // namespace towline::os
