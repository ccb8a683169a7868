#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "proxy/os/guarded_path_linux.hpp"
#include "proxy/os/replace_file.hpp"

namespace towline::os {

struct ReplacedFile::Native : ResolvedPath {
  struct stat status{};
};

// The contents and the owner come from one descriptor, so that no user gets a backup of another's file.
Result<ReplacedFile> ReplacedFile::open(const std::filesystem::path& path) {
  auto resolved = resolve_path(path);
  if (!resolved) return std::unexpected(resolved.error());
  const auto native = std::make_shared<Native>(Native{std::move(*resolved)});
  const auto file = native->open(O_RDONLY | O_NONBLOCK);
  const auto contents = read_regular_file(file, path);
  if (!contents) return std::unexpected(contents.error());
  fstat(file.get(), &native->status);
  return ReplacedFile{.path = native->shown, .contents = *contents, .native = native};
}

Error ReplacedFile::create(const std::string& suffix, std::string_view bytes) const {
  // Set the owner and mode only if they differ: some file systems cannot set them, and show the same for all files.
  const auto copy_rights = [&old = native->status](int file) {
    struct stat made{};
    return fstat(file, &made) == 0 &&
           ((made.st_uid == old.st_uid && made.st_gid == old.st_gid) || fchown(file, old.st_uid, old.st_gid) == 0) &&
           (made.st_mode == old.st_mode || fchmod(file, old.st_mode & ALLPERMS) == 0);
  };
  return create_file(native->directory.get(), native->name + suffix, bytes, copy_rights) ? Error() : last_error();
}

Error ReplacedFile::replace_by(const std::string& suffix) const {
  const int directory = native->directory.get();
  const auto& name = native->name;
  return renameat(directory, (name + suffix).c_str(), directory, name.c_str()) == 0 ? Error() : last_error();
}

void ReplacedFile::remove(const std::string& suffix) const {
  unlinkat(native->directory.get(), (native->name + suffix).c_str(), 0);
}

}  // namespace towline::os
