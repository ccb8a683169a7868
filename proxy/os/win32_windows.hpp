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

// Such as "S-1-5-18".
std::string sid_text(PSID sid);
std::string user_sid(HANDLE process = GetCurrentProcess());
// This process's user; but for a service, which shares LocalService with many others, the service's own SID.
std::string narrowest_sid();
// From SDDL; null if that is not valid.
LocalMemory security_descriptor(const std::string& sddl);
// A security descriptor with the file's access list; null if it has none.
LocalMemory access_list(const std::filesystem::path& path);
// Whether it takes no rights from its parent.
bool has_own_access_list(const std::filesystem::path& path);
// `id` is a CSIDL.
std::filesystem::path known_folder(int id);
std::optional<std::string> registry_text(HKEY root, const std::string& key, const std::string& value);

// Repeats it for a few seconds while another process, perhaps a virus scanner, has the file open.
bool retry_while_locked(const std::function<bool()>& operation);
Object open_alone(const std::filesystem::path& path, DWORD how, SECURITY_ATTRIBUTES* security = nullptr);
bool write_through(HANDLE file, std::string_view bytes);
bool move_over(const std::filesystem::path& from, const std::filesystem::path& to);

// Quoted so that the program splits it into these arguments again, and cmd.exe sees no operator in it.
std::string command_line(std::span<const std::string> arguments);

}  // namespace towline::win32
