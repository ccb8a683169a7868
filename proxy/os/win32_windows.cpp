#include "proxy/os/win32_windows.hpp"

#include <aclapi.h>
#include <fmt/core.h>
#include <sddl.h>
#include <shellapi.h>
#include <shlobj.h>

#include <array>
#include <vector>

#include "proxy/base/text.hpp"

namespace towline::win32 {
namespace {

constexpr std::string_view kLocalService = "S-1-5-19";

std::string quoted(const std::string& argument) {
  if (!argument.empty() && argument.find_first_of(" \t\n\"&|<>^()'$;`") == std::string::npos) return argument;
  std::string out = "\"";
  std::size_t backslashes = 0;
  for (const char c : argument) {
    // Backslashes are special only before a quote.
    if (c == '"') out.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    out += c;
  }
  return out.append(backslashes, '\\') + '"';
}

LocalMemory token_information(HANDLE process, TOKEN_INFORMATION_CLASS kind) {
  HANDLE raw = nullptr;
  if (OpenProcessToken(process, TOKEN_QUERY, &raw) == 0) return nullptr;
  const Object token(raw);
  DWORD size = 0;
  GetTokenInformation(raw, kind, nullptr, 0, &size);
  LocalMemory memory(LocalAlloc(LPTR, size));
  return memory && GetTokenInformation(raw, kind, memory.get(), size, &size) != 0 ? std::move(memory) : nullptr;
}

}  // namespace

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): the size goes along, as an int
std::wstring wide(std::string_view utf8) {
  std::wstring out(utf8.size(), L'\0');
  const auto size = static_cast<int>(utf8.size());
  out.resize(static_cast<std::size_t>(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, out.data(), size)));
  return out;
}

std::string narrow(std::wstring_view utf16) {
  std::string out(3 * utf16.size(), '\0');
  const auto size = static_cast<int>(utf16.size());
  out.resize(static_cast<std::size_t>(
      WideCharToMultiByte(CP_UTF8, 0, utf16.data(), size, out.data(), 3 * size, nullptr, nullptr)));
  return out;
}

// NOLINTEND(bugprone-suspicious-stringview-data-usage)

std::string error_text(DWORD code) {
  std::array<wchar_t, 512> buffer{};
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK, nullptr,
                 code, 0, buffer.data(), buffer.size(), nullptr);
  return fmt::format("{} (error {})", trim(narrow(buffer.data())), code);
}

std::string sid_text(PSID sid) {
  wchar_t* text = nullptr;
  if (ConvertSidToStringSidW(sid, &text) == 0) return {};
  const LocalMemory owner(text);
  return narrow(text);
}

std::string user_sid(HANDLE process) {
  const auto user = token_information(process, TokenUser);
  return user ? sid_text(static_cast<TOKEN_USER*>(user.get())->User.Sid) : "";
}

std::filesystem::path program_of(DWORD process) {
  const Object opened(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, process));
  std::wstring path(32768, L'\0');
  auto size = static_cast<DWORD>(path.size());
  path.resize(opened && QueryFullProcessImageNameW(opened.get(), 0, path.data(), &size) != 0 ? size : 0);
  return path;
}

std::string narrowest_sid() {
  auto user = user_sid();
  const auto memory = token_information(GetCurrentProcess(), TokenGroups);
  if (user != kLocalService || !memory) return user;
  auto* groups = static_cast<TOKEN_GROUPS*>(memory.get());
  for (const auto& group : std::span(&groups->Groups[0], groups->GroupCount)) {
    // S-1-5-80-0 stands for all services.
    if (auto sid = sid_text(group.Sid); sid.starts_with("S-1-5-80-") && sid != "S-1-5-80-0") return sid;
  }
  return user;
}

LocalMemory security_descriptor(const std::string& sddl) {
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  ConvertStringSecurityDescriptorToSecurityDescriptorW(wide(sddl).c_str(), SDDL_REVISION_1, &descriptor, nullptr);
  return LocalMemory(descriptor);
}

LocalMemory access_list(const std::filesystem::path& path) {
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  GetNamedSecurityInfoW(path.c_str(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr, nullptr, nullptr,
                        &descriptor);
  return LocalMemory(descriptor);
}

bool has_private_access_list(const std::filesystem::path& path) {
  const auto descriptor = access_list(path);
  wchar_t* text = nullptr;
  if (!descriptor || ConvertSecurityDescriptorToStringSecurityDescriptorW(
                         descriptor.get(), SDDL_REVISION_1, DACL_SECURITY_INFORMATION, &text, nullptr) == 0)
    return false;
  const LocalMemory owner(text);
  const auto sddl = narrow(text);
  // Everyone, Users, Authenticated Users, Interactive and Domain Users.
  const auto names = [&](auto... groups) { return (sddl.contains(groups) || ...); };
  return sddl.starts_with("D:P") && !names(";WD)", ";BU)", ";AU)", ";IU)", ";DU)");
}

std::filesystem::path known_folder(int id) {
  std::array<wchar_t, MAX_PATH> path{};
  SHGetFolderPathW(nullptr, id | CSIDL_FLAG_DONT_VERIFY, nullptr, SHGFP_TYPE_CURRENT, path.data());
  return path.data();
}

std::optional<std::string> registry_text(HKEY root, const std::string& key, const std::string& value) {
  std::array<wchar_t, 2048> buffer{};
  DWORD size = sizeof(buffer);
  const auto status =
      RegGetValueW(root, wide(key).c_str(), wide(value).c_str(), RRF_RT_REG_SZ, nullptr, buffer.data(), &size);
  return status == ERROR_SUCCESS ? std::optional(narrow(buffer.data())) : std::nullopt;
}

bool retry_while_locked(const std::function<bool()>& operation) {
  static constexpr int kTries = 500;
  static constexpr DWORD kPauseMs = 10;
  for (int tries = 0; !operation(); ++tries) {
    if (tries == kTries || (GetLastError() != ERROR_SHARING_VIOLATION && GetLastError() != ERROR_ACCESS_DENIED))
      return false;
    Sleep(kPauseMs);
  }
  return true;
}

Object open_alone(const std::filesystem::path& path, DWORD how, PSECURITY_DESCRIPTOR rights) {
  SECURITY_ATTRIBUTES security{.nLength = sizeof(security), .lpSecurityDescriptor = rights, .bInheritHandle = FALSE};
  auto* handle = CreateFileW(path.c_str(), GENERIC_WRITE, 0, &security, how, FILE_ATTRIBUTE_NORMAL, nullptr);
  return Object(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

bool create_file(const std::filesystem::path& path, std::string_view bytes, PSECURITY_DESCRIPTOR rights) {
  auto file = open_alone(path, CREATE_NEW, rights);
  if (!file) return false;
  DWORD count = 0;
  if (WriteFile(file.get(), bytes.data(), static_cast<DWORD>(bytes.size()), &count, nullptr) != 0 &&
      count == bytes.size() && FlushFileBuffers(file.get()) != 0)
    return true;
  const auto code = GetLastError();
  file.reset();
  DeleteFileW(path.c_str());
  SetLastError(code);
  return false;
}

bool move_over(const std::filesystem::path& from, const std::filesystem::path& to) {
  return retry_while_locked(
      [&] { return MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0; });
}

std::string command_line(std::span<const std::string> arguments) {
  std::vector<std::string> parts;
  parts.reserve(arguments.size());
  for (const auto& argument : arguments) parts.push_back(quoted(argument));
  return join(parts, " ");
}

std::vector<std::string> split_command_line(const std::wstring& line) {
  int count = 0;
  auto** words = CommandLineToArgvW(line.c_str(), &count);
  const LocalMemory owner(static_cast<HLOCAL>(words));
  std::vector<std::string> arguments;
  for (const auto* word : std::span(words, static_cast<std::size_t>(count))) arguments.push_back(narrow(word));
  return arguments;
}

}  // namespace towline::win32
