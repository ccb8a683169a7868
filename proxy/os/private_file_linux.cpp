#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "proxy/os/guarded_path_linux.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"

namespace towline::os {
namespace {

namespace fs = std::filesystem;

constexpr int kLockTries = 500;
constexpr std::chrono::milliseconds kLockPause{10};

std::unexpected<Problem> failure(std::string_view verb, const fs::path& path, int code = errno) {
  return problem(fmt::format("cannot {} {}: {}", verb, path.native(), std::generic_category().message(code)),
                 "Check that the disk has room and that this user may write there, or choose a --state-dir.");
}

fs::path state_under(const fs::path& home) {
  return home.is_absolute() ? home / ".local/state/towline" : fs::path();
}

fs::path home_of(const passwd* user) {
  return user == nullptr ? "" : user->pw_dir;
}

class LinuxDirectory final : public PrivateDirectory {
 public:
  LinuxDirectory(fs::path path, Descriptor fd) : path_(std::move(path)), fd_(std::move(fd)) {}

  Result<void> replace(const std::string& name, std::string_view bytes) override {
    const auto draft = name + ".new";
    const auto set_owner = [&](int file) {
      const auto owner = status_or_directory(fd_.get(), name);
      return owner && (!is_privileged() || owner->st_uid == 0 || fchown(file, owner->st_uid, owner->st_gid) == 0);
    };
    // An old draft is removed, not reused: root writes here too, and it may be a link that the directory's owner left.
    unlinkat(fd_.get(), draft.c_str(), 0);
    if (create_file(fd_.get(), draft, bytes, set_owner) &&
        renameat(fd_.get(), draft.c_str(), fd_.get(), name.c_str()) == 0) {
      fsync(fd_.get());
      return {};
    }
    const int code = errno;
    unlinkat(fd_.get(), draft.c_str(), 0);
    return failure("write", path_ / name, code);
  }

 private:
  fs::path path_;
  Descriptor fd_;
};

bool make_directories(const fs::path& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return true;
  return errno == ENOENT && path.has_parent_path() && make_directories(path.parent_path()) &&
         (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST);
}

}  // namespace

fs::path user_state_directory() {
  if (const fs::path base = environment("XDG_STATE_HOME"); base.is_absolute()) return base / "towline";
  const fs::path home = environment("HOME");
  return state_under(home.empty() ? home_of(getpwuid(geteuid())) : home);
}

fs::path sudo_user_state_directory() {
  const auto name = environment("SUDO_USER");
  return name.empty() || !is_privileged() ? fs::path() : state_under(home_of(getpwnam(name.c_str())));
}

Result<std::unique_ptr<PrivateDirectory>> PrivateDirectory::lock(const fs::path& path) {
  if (const auto checked = check_links(path); !checked) return std::unexpected(checked.error());
  if (!make_directories(path)) return failure("create", path);
  const auto resolved = resolve_path(path);
  if (!resolved) return std::unexpected(resolved.error());
  auto fd = resolved->open(O_RDONLY | O_DIRECTORY);
  if (!fd) return failure("open", path);
  for (int tries = 0; flock(fd.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK) return failure("lock", path);
    if (tries == kLockTries)
      return problem(fmt::format("another process keeps {} locked", path.native()), "Try again.");
    std::this_thread::sleep_for(kLockPause);
  }
  return std::make_unique<LinuxDirectory>(path, std::move(fd));
}

void make_stdout_private() {
  struct stat file{};
  if (fstat(STDOUT_FILENO, &file) == 0 && S_ISREG(file.st_mode)) fchmod(STDOUT_FILENO, file.st_mode & S_IRWXU);
}

}  // namespace towline::os
