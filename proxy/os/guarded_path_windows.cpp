#include <fmt/core.h>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"
// Must come after windows.h.
#include <aclapi.h>

namespace towline::os {
namespace {

// Whether `path` is a symbolic link or a junction made by someone other than this user or an administrator.
bool is_foreign_link(const std::filesystem::path& path) {
  auto* const raw = CreateFileW(path.c_str(), READ_CONTROL | FILE_READ_ATTRIBUTES,
                                FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                                FILE_FLAG_OPEN_REPARSE_POINT | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  // Whoever makes a link can keep administrators from asking whose it is.
  if (raw == INVALID_HANDLE_VALUE)
    return GetLastError() == ERROR_ACCESS_DENIED &&
           (GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) != 0;
  const win32::Object file(raw);
  FILE_ATTRIBUTE_TAG_INFO info{};
  if (GetFileInformationByHandleEx(raw, FileAttributeTagInfo, &info, sizeof(info)) == 0 ||
      (info.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0 || !IsReparseTagNameSurrogate(info.ReparseTag))
    return false;
  PSID owner = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (GetSecurityInfo(raw, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION, &owner, nullptr, nullptr, nullptr,
                      &descriptor) != ERROR_SUCCESS)
    return true;
  const win32::LocalMemory memory(descriptor);
  return IsWellKnownSid(owner, WinBuiltinAdministratorsSid) == 0 && IsWellKnownSid(owner, WinLocalSystemSid) == 0 &&
         win32::sid_text(owner) != win32::user_sid();
}

}  // namespace

Result<void> check_links(const std::filesystem::path& path) {
  for (auto part = path; is_privileged() && part.has_relative_path(); part = part.parent_path()) {
    if (!is_foreign_link(part)) continue;
    return problem(
        fmt::format("{} is a link of another account, so an administrator does not follow it", path_text(part)),
        "If you made the link, give the path that it leads to. If not, find out who did.");
  }
  return {};
}

Result<std::string> read_guarded_file(const std::filesystem::path& path) {
  const auto checked = check_links(path);
  return checked ? read_text_file(path_text(path)) : std::unexpected(checked.error());
}

}  // namespace towline::os
