#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "config/text.hpp"
#include "proxy/io/descriptor_linux.hpp"
#include "proxy/io/handle.hpp"
#include "proxy/io/local_socket.hpp"

namespace towline::io {
namespace {

constexpr std::string_view kLocalPrefix = "@towline/";

// `call` is bind or connect.
bool at_abstract(int fd, const std::string& path, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const auto size = path.copy(address.sun_path, sizeof(address.sun_path));
  address.sun_path[0] = '\0';
  return call(fd, reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size)) == 0;
}

std::optional<uid_t> user_at(int fd) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer.uid) : std::nullopt;
}

}  // namespace

// Containers that share a network repeat process ids, hence the clock.
Error bind_local(uv_pipe_s* pipe, const std::string& name) {
  Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || !at_abstract(fd.get(), fmt::format("{}{}/{}/{:x}", kLocalPrefix, name, getpid(), uv_hrtime()), bind))
    return last_error();
  const auto error = Error::from_uv(uv_pipe_open(pipe, fd.get()));
  if (!error) fd.release();
  return error;
}

// An abstract socket has no mode, so the kernel's word on the other end stands in for one.
bool may_use_local(uv_pipe_s* accepted) {
  int fd = -1;
  uv_fileno(as_handle(accepted), &fd);
  const auto user = user_at(fd);
  return user == geteuid() || user == uid_t{0};
}

std::vector<LocalAddress> list_local_servers() {
  std::set<std::string> paths;
  // The table is no snapshot: a line can be missed while other sockets come and go.
  for (int pass = 0; pass < 2; ++pass) {
    std::ifstream table("/proc/self/net/unix");
    for (std::string line; std::getline(table, line);) {
      if (const auto path = line.substr(line.rfind(' ') + 1); path.starts_with(kLocalPrefix)) paths.insert(path);
    }
  }
  std::vector<LocalAddress> found;
  for (const auto& path : paths) {
    if (const auto parts = config::split(path, '/'); parts.size() == 4)
      found.push_back({.path = path, .name = std::string(parts[1]), .pid = config::parse_number(parts[2]).value_or(0)});
  }
  return found;
}

std::expected<std::string, Error> ask_local_server(const LocalAddress& address, const std::string& request,
                                                   Duration limit) {
  const Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = limit.count() / 1000, .tv_usec = limit.count() % 1000 * 1000};
  const auto failure = [] { return std::unexpected(errno == EAGAIN ? Error::timed_out() : last_error()); };
  if (!fd) return failure();
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(fd.get(), SOL_SOCKET, option, &patience, sizeof(patience));
  if (!at_abstract(fd.get(), address.path, connect)) return failure();
  if (geteuid() != 0 && user_at(fd.get()) != geteuid()) return std::unexpected(Error::from_system(EACCES));
  if (!write_all(fd.get(), request + "\n")) return failure();
  std::string answer;
  for (std::array<char, 16384> piece{}; answer.size() < kLargestLocalAnswer;) {
    const auto count = retry_interrupted([&] { return read(fd.get(), piece.data(), piece.size()); });
    if (count == 0) break;
    if (count < 0) return failure();
    answer.append(piece.data(), static_cast<std::size_t>(count));
  }
  return answer;
}

}  // namespace towline::io
