#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "proxy/io/descriptor_linux.hpp"
#include "proxy/io/replace_file.hpp"

namespace towline::io {

Error create_like(const std::filesystem::path& model, const std::filesystem::path& path, std::string_view bytes) {
  struct stat old{};
  if (stat(model.c_str(), &old) != 0) return last_error();
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return last_error();
  // Some file systems have no owners or modes to set, and show the same for all files.
  struct stat made{};
  if (fstat(file.get(), &made) == 0 &&
      ((made.st_uid == old.st_uid && made.st_gid == old.st_gid) || fchown(file.get(), old.st_uid, old.st_gid) == 0) &&
      (made.st_mode == old.st_mode || fchmod(file.get(), old.st_mode & ALLPERMS) == 0) &&
      write_all(file.get(), bytes) && fsync(file.get()) == 0) {
    return {};
  }
  const auto error = last_error();
  unlink(path.c_str());
  return error;
}

Error move_over(const std::filesystem::path& from, const std::filesystem::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0 ? Error() : last_error();
}

}  // namespace towline::io
