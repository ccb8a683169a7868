#include <fmt/core.h>

#include "config/encoding.hpp"
#include "proxy/io/private_file.hpp"
#include "proxy/io/win32_windows.hpp"
// After windows.h, which it needs.
#include <shlobj.h>

namespace towline::io {
namespace {

namespace fs = std::filesystem;

constexpr int kTries = 500;
constexpr DWORD kPauseMs = 10;

std::unexpected<Problem> failure(std::string_view verb, const fs::path& path, DWORD code = GetLastError()) {
  return problem(fmt::format("cannot {} {}: {}", verb, config::path_text(path), win32::error_text(code)),
                 "Check that the disk has room and that this user may write there, or choose a --state-dir.");
}

// For as long as another process, perhaps a virus scanner, has the file open.
template <class Operation>
bool patiently(Operation operation) {
  for (int tries = 0; !operation(); ++tries) {
    if (tries == kTries || (GetLastError() != ERROR_SHARING_VIOLATION && GetLastError() != ERROR_ACCESS_DENIED))
      return false;
    Sleep(kPauseMs);
  }
  return true;
}

win32::Object open_alone(const fs::path& path, DWORD how, SECURITY_ATTRIBUTES* security = nullptr) {
  auto* handle = CreateFileW(path.c_str(), GENERIC_WRITE, 0, security, how, FILE_ATTRIBUTE_NORMAL, nullptr);
  return win32::Object(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

// For this user, the system and administrators.
class Privacy {
 public:
  SECURITY_ATTRIBUTES* get() { return &attributes_; }

 private:
  win32::LocalMemory descriptor_ =
      win32::security_descriptor(fmt::format("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)", win32::user_sid()));
  SECURITY_ATTRIBUTES attributes_{
      .nLength = sizeof(SECURITY_ATTRIBUTES), .lpSecurityDescriptor = descriptor_.get(), .bInheritHandle = FALSE};
};

// Files inherit from a directory that is closed to others, so a service keeps its access whoever writes them.
class WindowsDirectory final : public PrivateDirectory {
 public:
  WindowsDirectory(fs::path path, win32::Object lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  Result<void> replace(const std::string& name, std::string_view bytes) override {
    const auto path = path_ / config::to_path(name);
    const auto draft = fs::path(path) += ".new";
    DeleteFileW(draft.c_str());
    auto file = open_alone(draft, CREATE_NEW, win32::has_own_access_list(path_) ? nullptr : Privacy().get());
    DWORD count = 0;
    const bool written = file &&
                         WriteFile(file.get(), bytes.data(), static_cast<DWORD>(bytes.size()), &count, nullptr) != 0 &&
                         count == bytes.size() && FlushFileBuffers(file.get()) != 0;
    if (written) file.reset();
    if (written && patiently([&] {
          return MoveFileExW(draft.c_str(), path.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
        })) {
      return {};
    }
    const auto code = GetLastError();
    file.reset();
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
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    fs::create_directories((path / "").parent_path().parent_path(), ignored);
    if (CreateDirectoryW(path.c_str(), Privacy().get()) == 0 && GetLastError() != ERROR_ALREADY_EXISTS)
      return failure("create", path);
  }
  win32::Object held;
  if (!patiently([&] { return (held = open_alone(path / "lock", OPEN_ALWAYS)) != nullptr; }))
    return failure("lock", path);
  return std::make_unique<WindowsDirectory>(path, std::move(held));
}

}  // namespace towline::io
