#include "proxy/base/encoding.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/discovery/wsl_report.hpp"
#include "proxy/os/win32_windows.hpp"
// After windows.h, which it needs.
#include <shlobj.h>

namespace towline::discovery::wsl {

bool is_guest() {
  return false;
}

Result<void> check_platform() {
  return {};
}

std::expected<std::string, ResolveError> find_launcher() {
  if (win32::user_sid() == "S-1-5-18") return local_system();
  // Prefers the packaged wsl.exe. The one in System32 only starts it, and killing that launcher would leave it running.
  const auto packaged = win32::known_folder(CSIDL_PROGRAM_FILES) / "WSL" / "wsl.exe";
  std::error_code ignored;
  const auto path = exists(packaged, ignored) ? path_text(packaged) : event::find_program("wsl");
  if (!path) return not_installed();
  // Makes newer versions of wsl.exe write UTF-8 instead of UTF-16.
  SetEnvironmentVariableW(L"WSL_UTF8", L"1");
  return *path;
}

}  // namespace towline::discovery::wsl
