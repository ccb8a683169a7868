#include "proxy/os/guarded_path_linux.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <ext/stdio_filebuf.h>
#include <istream>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/process.hpp"

namespace towline::os {
namespace {

constexpr int kMaxLinks = 40;  // the kernel's limit on links in one path

// Opens the directory behind a link in /proc; returns an invalid descriptor for any other link. The kernel must follow
// these: one such as /proc/PID/root leads into another process's view of the files, whatever its text says.
Descriptor enter_magic_link(const ResolvedPath& resolved, const Descriptor& link) {
  struct statfs system{};
  if (fstatfs(link.get(), &system) != 0 || system.f_type != PROC_SUPER_MAGIC) return Descriptor(-1);
  return Descriptor(openat(resolved.directory.get(), resolved.name.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

// Resolves a path one component at a time, through descriptors, so that nothing can be swapped between check and use.
class PathWalk {
 public:
  Result<ResolvedPath> walk(int from, const std::filesystem::path& shown_from, const std::filesystem::path& path) {
    auto parent = path.parent_path();
    auto name = path.has_filename() ? path.filename().native() : ".";
    if (!parent.has_relative_path()) {
      return follow({.directory = Descriptor(openat(from, parent.empty() ? "." : "/", O_PATH | O_CLOEXEC)),
                     .name = std::move(name),
                     .shown = shown_from / path});
    }
    auto above = walk(from, shown_from, parent);
    if (!above) return above;
    auto directory = above->open(O_PATH | O_DIRECTORY);
    if (!directory) return std::unexpected(cannot_read(shown_from / path));
    return follow({.directory = std::move(directory), .name = name, .shown = above->shown / name});
  }

  [[nodiscard]] bool refused_link() const { return refused_link_; }

 private:
  Result<ResolvedPath> follow(ResolvedPath resolved) {
    const auto link = resolved.open(O_PATH);
    struct stat status{};
    if (!link || fstat(link.get(), &status) != 0 || !S_ISLNK(status.st_mode)) return resolved;
    std::array<char, PATH_MAX> target{};
    if (++links_ > kMaxLinks || readlinkat(link.get(), "", target.data(), target.size() - 1) < 0)
      return std::unexpected(cannot_read(resolved.shown, ELOOP));
    auto entered = enter_magic_link(resolved, link);
    auto end = entered ? ResolvedPath{.directory = std::move(entered), .name = ".", .shown = resolved.shown}
                       : walk(resolved.directory.get(), resolved.shown.parent_path(), target.data());
    if (!end || !is_privileged() || status.st_uid == 0) return end;
    if (const auto found = status_or_directory(end->directory.get(), end->name);
        found && found->st_uid == status.st_uid)
      return end;
    refused_link_ = true;
    return problem(
        fmt::format("{} is a symbolic link of user {} to a file that is not that user's, so root does not follow it",
                    resolved.shown.native(), status.st_uid),
        "If you made the link, give the path that it leads to. If not, find out who did.");
  }

  int links_ = 0;
  bool refused_link_ = false;
};

}  // namespace

Descriptor ResolvedPath::open(int flags) const {
  return Descriptor(openat(directory.get(), name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC));
}

Result<ResolvedPath> resolve_path(const std::filesystem::path& path) {
  return PathWalk().walk(AT_FDCWD, "", path);
}

Result<void> check_links(const std::filesystem::path& path) {
  PathWalk walker;
  const auto resolved = walker.walk(AT_FDCWD, "", path);
  if (!resolved && walker.refused_link()) return std::unexpected(resolved.error());
  return {};
}

std::optional<struct stat> status_or_directory(int directory, const std::string& name) {
  struct stat status{};
  const bool known =
      fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 || fstat(directory, &status) == 0;
  return known ? std::optional(status) : std::nullopt;
}

bool create_file(int directory, const std::string& name, std::string_view bytes,
                 const std::function<bool(int file)>& set_rights) {
  const Descriptor file(openat(directory, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return false;
  if (set_rights(file.get()) && write_all(file.get(), bytes) && fsync(file.get()) == 0) return true;
  const int code = errno;
  unlinkat(directory, name.c_str(), 0);
  errno = code;
  return false;
}

Result<std::string> read_regular_file(const Descriptor& file, const std::filesystem::path& shown) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return std::unexpected(cannot_read(shown));
  if (!S_ISREG(status.st_mode))
    return problem(fmt::format("{} is not a regular file", shown.native()), "Check that it is the right path.");
  __gnu_cxx::stdio_filebuf<char> buffer(fcntl(file.get(), F_DUPFD_CLOEXEC, 0), std::ios::in);
  if (!buffer.is_open()) return std::unexpected(cannot_read(shown));
  std::istream input(&buffer);
  return read_text_bytes(input, shown);
}

Result<std::string> read_guarded_file(const std::filesystem::path& path) {
  const auto resolved = resolve_path(path);
  if (!resolved) return std::unexpected(resolved.error());
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const auto bytes = read_regular_file(resolved->open(O_RDONLY | O_NONBLOCK), path);
  return bytes ? decode_text(*bytes) : bytes;
}

}  // namespace towline::os
