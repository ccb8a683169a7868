#pragma once

#include <windows.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// Small conveniences over the Windows API.
namespace towline::win32 {

template <class Handle, auto Close>
struct Closer {
  void operator()(Handle handle) const { Close(handle); }
};

template <class Handle, auto Close>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Closer<Handle, Close>>;

using Object = Owned<HANDLE, CloseHandle>;
using LocalMemory = Owned<HLOCAL, LocalFree>;

std::wstring wide(std::string_view utf8);
std::string narrow(std::wstring_view utf16);
std::string error_text(DWORD code = GetLastError());

// A SID in string form, such as "S-1-5-18".
std::string sid_text(PSID sid);
std::string user_sid(HANDLE process = GetCurrentProcess());
// The path of a process's program; empty if this user may not ask.
std::filesystem::path program_of(DWORD process);
// The SID of this process's user. For a service, which shares LocalService with many others, the service's own SID.
std::string narrowest_sid();
// Builds a security descriptor from SDDL. Null if the SDDL is invalid.
LocalMemory security_descriptor(const std::string& sddl);
// A security descriptor with the file's access list; null if it has none.
LocalMemory access_list(const std::filesystem::path& path);
// Whether the access list of `path` inherits nothing from its parent directory, and names no group of ordinary users.
bool has_private_access_list(const std::filesystem::path& path);
// The path of the special folder whose CSIDL is `id`.
std::filesystem::path known_folder(int id);
std::optional<std::string> registry_text(HKEY root, const std::string& key, const std::string& value);

// Retries `operation` for a few seconds while another process, such as a virus scanner, has the file open.
bool retry_while_locked(const std::function<bool()>& operation);
Object open_alone(const std::filesystem::path& path, DWORD how, PSECURITY_DESCRIPTOR rights = nullptr);
// Writes a new file to disk, and never overwrites. On failure it leaves nothing behind, and GetLastError() says why.
bool create_file(const std::filesystem::path& path, std::string_view bytes, PSECURITY_DESCRIPTOR rights);
bool move_over(const std::filesystem::path& from, const std::filesystem::path& to);

// Joins `arguments`, quoted so that the program splits the line into them again and cmd.exe sees no operator in it.
std::string command_line(std::span<const std::string> arguments);
std::vector<std::string> split_command_line(const std::wstring& line);

}  // namespace towline::win32
