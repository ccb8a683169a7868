#include <uv.h>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/replace_file.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::os {
namespace {

Error error_unless(bool done) {
  return done ? Error() : Error::from_system(static_cast<int>(GetLastError()));
}

// MinGW's std::filesystem knows no links.
std::filesystem::path behind_link(const std::filesystem::path& path) {
  if ((GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;
  uv_fs_t request{};
  const bool resolved = uv_fs_realpath(nullptr, &request, path_text(path).c_str(), nullptr) == 0;
  auto target = resolved ? to_path(static_cast<const char*>(request.ptr)) : path;
  uv_fs_req_cleanup(&request);
  return target;
}

}  // namespace

Result<ReplacedFile> ReplacedFile::open(const std::filesystem::path& path) {
  const auto checked = check_links(path);
  const auto contents = checked ? read_text_bytes(path_text(path)) : std::unexpected(checked.error());
  if (!contents) return std::unexpected(contents.error());
  return ReplacedFile{.path = behind_link(path), .contents = *contents, .native = nullptr};
}

Error ReplacedFile::create(const std::string& suffix, std::string_view bytes) const {
  const auto rights = win32::access_list(path);  // null on FAT, which has no access lists
  return error_unless(win32::create_file(std::filesystem::path(path) += suffix, bytes, rights.get()));
}

Error ReplacedFile::replace_by(const std::string& suffix) const {
  return error_unless(win32::move_over(std::filesystem::path(path) += suffix, path));
}

void ReplacedFile::remove(const std::string& suffix) const {
  DeleteFileW((std::filesystem::path(path) += suffix).c_str());
}

}  // namespace towline::os
