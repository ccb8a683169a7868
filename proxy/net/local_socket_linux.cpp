#include <fmt/core.h>

#include <array>
#include <fstream>

#include "proxy/base/text.hpp"
#include "proxy/event/handle.hpp"
#include "proxy/net/local_socket.hpp"
#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/unix_socket_linux.hpp"

namespace towline::net {
namespace {

constexpr std::string_view kLocalPrefix = "@towline/";

std::optional<ucred> peer_of(int fd) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer) : std::nullopt;
}

std::optional<uid_t> user_at(int fd) {
  const auto peer = peer_of(fd);
  return peer ? std::optional(peer->uid) : std::nullopt;
}

// Whether `pid` is an installed towline service. Its cgroup is proof: only root can put a process directly under
// system.slice.
bool is_service(pid_t pid) {
  std::ifstream groups(fmt::format("/proc/{}/cgroup", pid));
  for (std::string line; std::getline(groups, line);) {
    const auto fields = split(line, ':');
    if (fields.size() == 3 && fields[2].starts_with("/system.slice/towline")) return true;
  }
  return false;
}

}  // namespace

// The path includes the clock, because containers that share a network can have the same process id.
Error bind_local(uv_pipe_s* pipe, const std::string& name) {
  os::Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || !os::at_unix_path(fd.get(), fmt::format("{}{}/{}/{:x}", kLocalPrefix, name, getpid(), uv_hrtime()), bind))
    return os::last_error();
  const auto error = Error::from_uv(uv_pipe_open(pipe, fd.get()));
  if (!error) fd.release();
  return error;
}

std::optional<std::uint32_t> descriptor_of_local(uv_pipe_s* pipe) {
  int fd = -1;
  if (uv_fileno(event::as_handle(pipe), &fd) != 0) return std::nullopt;
  return fd;
}

// Admits only this user and root. An abstract socket has no file permissions, so the peer's credentials are checked.
bool may_use_local(uv_pipe_s* accepted) {
  const auto fd = descriptor_of_local(accepted);
  const auto user = fd ? user_at(static_cast<int>(*fd)) : std::nullopt;
  return user == geteuid() || user == uid_t{0};
}

std::vector<LocalAddress> list_local_servers() {
  std::vector<LocalAddress> found;
  for (const auto& path : os::list_unix_paths(kLocalPrefix)) {
    if (const auto parts = split(path, '/'); parts.size() == 4)
      found.push_back({.path = path, .name = std::string(parts[1]), .pid = parse_number(parts[2]).value_or(0)});
  }
  return found;
}

// Connects without blocking, so that another user's server cannot delay the search.
bool is_trusted_server(const LocalAddress& address) {
  const os::Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto peer = fd && os::at_unix_path(fd.get(), address.path, connect) ? peer_of(fd.get()) : std::nullopt;
  if (!peer) return false;
  return peer->uid == geteuid() || is_service(peer->pid) ||
         (os::is_privileged() && parse_number(os::environment("SUDO_UID")) == peer->uid);
}

std::expected<std::string, Error> ask_local_server(const LocalAddress& address, const std::string& request,
                                                   Duration limit) {
  const os::Descriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = limit.count() / 1000, .tv_usec = limit.count() % 1000 * 1000};
  const auto failure = [] { return std::unexpected(errno == EAGAIN ? Error::timed_out() : os::last_error()); };
  if (!fd) return failure();
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(fd.get(), SOL_SOCKET, option, &patience, sizeof(patience));
  if (!os::at_unix_path(fd.get(), address.path, connect)) return failure();
  if (geteuid() != 0 && user_at(fd.get()) != geteuid()) return std::unexpected(Error::from_system(EACCES));
  if (!os::write_all(fd.get(), request + "\n")) return failure();
  std::string answer;
  for (std::array<char, 16384> piece{}; answer.size() < kMaxLocalAnswer;) {
    const auto count = os::retry_interrupted([&] { return read(fd.get(), piece.data(), piece.size()); });
    if (count == 0) break;
    if (count < 0) return failure();
    answer.append(piece.data(), static_cast<std::size_t>(count));
  }
  return answer;
}

}  // namespace towline::net
