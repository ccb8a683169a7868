#include "proxy/base/encoding.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/replace_file.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::os {
namespace {

class WindowsReplacedFile final : public ReplacedFile {
 public:
  explicit WindowsReplacedFile(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] std::filesystem::path path() const override { return path_; }

  Error create(const std::string& suffix, std::string_view bytes) override {
    const auto rights = win32::access_list(path_);  // null on FAT, which has no access lists
    return error_unless(win32::create_file(path() += suffix, bytes, rights.get()));
  }

  Error replace_by(const std::string& suffix) override {
    return error_unless(win32::move_over(path() += suffix, path_));
  }

  void remove(const std::string& suffix) override { DeleteFileW((path() += suffix).c_str()); }

 private:
  static Error error_unless(bool done) { return done ? Error() : Error::from_system(static_cast<int>(GetLastError())); }

  std::filesystem::path path_;
};

}  // namespace

Result<std::unique_ptr<ReplacedFile>> ReplacedFile::open(const std::filesystem::path& path, std::string_view contents) {
  auto checked = check_links(path);
  if (checked) checked = check_unchanged(path, read_text_bytes(path_text(path)), contents);
  if (!checked) return std::unexpected(checked.error());
  std::error_code ignored;
  return std::make_unique<WindowsReplacedFile>(is_symlink(path, ignored) ? canonical(path, ignored) : path);
}

}  // namespace towline::os
