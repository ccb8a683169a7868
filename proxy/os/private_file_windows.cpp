#include <fmt/core.h>

#include "proxy/base/encoding.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/win32_windows.hpp"
// Must come after windows.h.
#include <shlobj.h>

namespace towline::os {
namespace {

namespace fs = std::filesystem;

std::unexpected<Problem> failure(std::string_view verb, const fs::path& path, DWORD code = GetLastError()) {
  return problem(fmt::format("cannot {} {}: {}", verb, path_text(path), win32::error_text(code)),
                 "Check that the disk has room and that this user may write there, or choose a --state-dir.");
}

// A security descriptor that gives access only to this user, the system and administrators.
win32::LocalMemory owner_only() {
  return win32::security_descriptor(
      fmt::format("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)", win32::narrowest_sid()));
}

// If the directory has a private access list, files inherit it, so a service keeps its access whoever writes them.
class WindowsDirectory final : public PrivateDirectory {
 public:
  WindowsDirectory(fs::path path, win32::Object lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  Result<void> replace(const std::string& name, std::string_view bytes) override {
    const auto path = path_ / to_path(name);
    const auto draft = fs::path(path) += ".new";
    DeleteFileW(draft.c_str());
    const auto rights = win32::has_private_access_list(path_) ? nullptr : owner_only();
    if (win32::create_file(draft, bytes, rights.get()) && win32::move_over(draft, path)) return {};
    const auto code = GetLastError();
    DeleteFileW(draft.c_str());
    return failure("write", path, code);
  }

 private:
  fs::path path_;
  win32::Object lock_;
};

}  // namespace

fs::path user_state_directory() {
  const auto base = win32::known_folder(CSIDL_LOCAL_APPDATA);
  return base.empty() ? base : base / "towline" / "state";
}

fs::path sudo_user_state_directory() {
  return {};
}

Result<std::unique_ptr<PrivateDirectory>> PrivateDirectory::lock(const fs::path& path) {
  if (const auto checked = check_links(path / "lock"); !checked) return std::unexpected(checked.error());
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    fs::create_directories((path / "").parent_path().parent_path(), ignored);
    const auto rights = owner_only();
    SECURITY_ATTRIBUTES security{
        .nLength = sizeof(security), .lpSecurityDescriptor = rights.get(), .bInheritHandle = FALSE};
    if (CreateDirectoryW(path.c_str(), &security) == 0 && GetLastError() != ERROR_ALREADY_EXISTS)
      return failure("create", path);
  }
  win32::Object held;
  if (!win32::retry_while_locked([&] { return (held = win32::open_alone(path / "lock", OPEN_ALWAYS)) != nullptr; }))
    return failure("lock", path);
  return std::make_unique<WindowsDirectory>(path, std::move(held));
}

// A new file has its folder's rights, which in a user's profile are private already.
void make_stdout_private() {}

}  // namespace towline::os
