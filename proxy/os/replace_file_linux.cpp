#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "proxy/os/guarded_path_linux.hpp"
#include "proxy/os/replace_file.hpp"

namespace towline::os {
namespace {

class LinuxReplacedFile final : public ReplacedFile {
 public:
  LinuxReplacedFile(ResolvedPath at, const struct stat& old) : at_(std::move(at)), old_(old) {}

  [[nodiscard]] std::filesystem::path path() const override { return at_.shown; }

  Error create(const std::string& suffix, std::string_view bytes) override {
    // Set the owner and mode only if they differ: some file systems cannot set them, and show the same for all files.
    const auto copy_rights = [this](int file) {
      struct stat made{};
      return fstat(file, &made) == 0 &&
             ((made.st_uid == old_.st_uid && made.st_gid == old_.st_gid) ||
              fchown(file, old_.st_uid, old_.st_gid) == 0) &&
             (made.st_mode == old_.st_mode || fchmod(file, old_.st_mode & ALLPERMS) == 0);
    };
    return create_file(directory(), at_.name + suffix, bytes, copy_rights) ? Error() : last_error();
  }

  Error replace_by(const std::string& suffix) override {
    return renameat(directory(), (at_.name + suffix).c_str(), directory(), at_.name.c_str()) == 0 ? Error()
                                                                                                  : last_error();
  }

  void remove(const std::string& suffix) override { unlinkat(directory(), (at_.name + suffix).c_str(), 0); }

 private:
  [[nodiscard]] int directory() const { return at_.directory.get(); }

  ResolvedPath at_;
  struct stat old_;
};

}  // namespace

// The contents and the owner come from one descriptor, so that no user gets a backup of another's file.
Result<std::unique_ptr<ReplacedFile>> ReplacedFile::open(const std::filesystem::path& path, std::string_view contents) {
  auto resolved = resolve_path(path);
  if (!resolved) return std::unexpected(resolved.error());
  const auto file = resolved->open(O_RDONLY | O_NONBLOCK);
  if (const auto same = check_unchanged(path, read_regular_file(file, path), contents); !same)
    return std::unexpected(same.error());
  struct stat old{};
  fstat(file.get(), &old);
  return std::make_unique<LinuxReplacedFile>(std::move(*resolved), old);
}

}  // namespace towline::os
