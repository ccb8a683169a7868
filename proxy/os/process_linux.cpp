#include <fcntl.h>
#include <malloc.h>
#include <nss.h>
#include <poll.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/unix_socket_linux.hpp"

namespace towline::os {
namespace {

int descriptor_of(Output output) {
  return output == Output::out ? STDOUT_FILENO : STDERR_FILENO;
}

std::size_t open_descriptors() {
  static constexpr std::size_t kGuessWithoutProc = 16;
  std::error_code error;
  const std::filesystem::directory_iterator entries("/proc/self/fd", error);
  return error ? kGuessWithoutProc : static_cast<std::size_t>(std::distance(begin(entries), end(entries)));
}

}  // namespace

std::vector<std::string> prepare_process(int argc, char** argv) {
  // Ignore SIGPIPE, since splice has no MSG_NOSIGNAL, and SIGXFSZ, so that a full log file does not end the relay.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  // One heap for all threads, so that the memory reserve serves any of them.
  mallopt(M_ARENA_MAX, 1);
  // By default, the heap shrinks whenever two buffers of a bulk stream are free, and each step pays to grow it again.
  static constexpr int kKeptFree = 1024 * 1024;
  mallopt(M_TRIM_THRESHOLD, kKeptFree);
  mallopt(M_MMAP_THRESHOLD, kKeptFree / 2);
  // A static program must not load the host's name-service modules, which are made for another C library.
  if (getauxval(AT_BASE) == 0) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
  }
  // Fill any closed standard descriptor. Otherwise a client's socket could get stderr's number, and receive the log.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) open("/", O_RDONLY);
  }
  return {argv + std::min(argc, 1), argv + argc};
}

std::size_t free_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return limit.rlim_cur - std::min<std::size_t>(limit.rlim_cur, open_descriptors());
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::filesystem::path own_executable() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::filesystem::path own_image() {
  return "/proc/self/exe";
}

bool is_privileged() {
  return geteuid() == 0;
}

void keep_from_children(std::FILE* file) {
  fcntl(fileno(file), F_SETFD, FD_CLOEXEC);
}

std::optional<std::uint64_t> regular_file_size(std::FILE* file) {
  struct stat status{};
  if (fstat(fileno(file), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

void truncate_file(std::FILE* file, std::uint64_t size) {
  if (ftruncate(fileno(file), static_cast<off_t>(size)) == 0) lseek(fileno(file), 0, SEEK_END);
}

void exit_at_once(int code) {
  std::_Exit(code);
}

std::uint64_t process_id() {
  return static_cast<std::uint64_t>(getpid());
}

// sd_notify(3) documents this protocol as stable, so that programs need not link libsystemd.
void tell_service_manager(std::string_view message) {
  const auto path = environment("NOTIFY_SOCKET");
  if (path.empty()) return;
  const Descriptor fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (fd && at_unix_path(fd.get(), path, connect))
    send(fd.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool has_service_manager() {
  return !environment("NOTIFY_SOCKET").empty();
}

// systemd.exec(5): JOURNAL_STREAM is inherited, so it counts only if it still matches stderr's device and inode.
bool stderr_is_journal() {
  struct stat status{};
  return fstat(STDERR_FILENO, &status) == 0 &&
         environment("JOURNAL_STREAM") == std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

bool write_output(Output output, std::string_view utf8) {
  pollfd target{.fd = descriptor_of(output), .events = POLLOUT, .revents = 0};
  while (!utf8.empty()) {
    const auto count = retry_interrupted([&] { return write(target.fd, utf8.data(), utf8.size()); });
    if (count > 0) {
      utf8.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      poll(&target, 1, -1);  // a parent may have left the descriptor non-blocking
    } else {
      return false;
    }
  }
  return true;
}

bool is_terminal(Output output) {
  return isatty(descriptor_of(output)) == 1;
}

bool has_keyboard() {
  return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

std::optional<TerminalSize> terminal_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return std::nullopt;
  return TerminalSize{.columns = size.ws_col, .rows = size.ws_row};
}

bool shows_colour(Output output) {
  const char* term = std::getenv("TERM");
  return is_terminal(output) && std::getenv("NO_COLOR") == nullptr && term != nullptr &&
         std::string_view(term) != "dumb";
}

}  // namespace towline::os
