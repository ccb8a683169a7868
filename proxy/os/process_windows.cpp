#include <fcntl.h>
#include <io.h>
#include <uv.h>

#include <array>
#include <cstdlib>

#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::os {
namespace {

HANDLE handle_of(Output output) {
  return GetStdHandle(output == Output::out ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE);
}

template <class Char, class Write>
bool write_all(HANDLE handle, std::basic_string_view<Char> text, Write write) {
  for (DWORD written = 0; !text.empty(); text.remove_prefix(written)) {
    if (write(handle, text.data(), static_cast<DWORD>(text.size()), &written, nullptr) == 0 || written == 0)
      return false;
  }
  return true;
}

}  // namespace

// Reads the UTF-16 command line instead of argv, which Windows has converted to the ANSI code page.
std::vector<std::string> prepare_process(int /*argc*/, char** /*argv*/) {
  _setmode(0, _O_BINARY);  // stdin's line ends must reach `rewrite` as they are
  auto arguments = win32::split_command_line(GetCommandLineW());
  if (!arguments.empty()) arguments.erase(arguments.begin());
  return arguments;
}

// Windows has no practical limit on handles, so allow two for each of the default 16,384 ephemeral ports, which limit
// outgoing connections.
std::size_t free_descriptors() {
  return 32768;
}

std::string environment(const char* name) {
  std::wstring value(32768, L'\0');  // none is longer
  value.resize(GetEnvironmentVariableW(win32::wide(name).c_str(), value.data(), static_cast<DWORD>(value.size())));
  return win32::narrow(value);
}

std::filesystem::path own_executable() {
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(nullptr, path.data(), static_cast<DWORD>(path.size())));
  return path;
}

// The executable itself will do, since Windows lets nobody write to a running program.
std::filesystem::path own_image() {
  return own_executable();
}

bool is_privileged() {
  std::array<char, SECURITY_MAX_SID_SIZE> administrators{};
  DWORD size = administrators.size();
  BOOL member = FALSE;
  return CreateWellKnownSid(WinBuiltinAdministratorsSid, nullptr, administrators.data(), &size) != 0 &&
         CheckTokenMembership(nullptr, administrators.data(), &member) != 0 && member != 0;
}

void keep_from_children(std::FILE* file) {
  SetHandleInformation(uv_get_osfhandle(_fileno(file)), HANDLE_FLAG_INHERIT, 0);
}

std::optional<std::uint64_t> regular_file_size(std::FILE* file) {
  auto* const handle = uv_get_osfhandle(_fileno(file));
  LARGE_INTEGER size{};
  if (GetFileType(handle) != FILE_TYPE_DISK || GetFileSizeEx(handle, &size) == 0) return std::nullopt;
  return size.QuadPart;
}

void truncate_file(std::FILE* file, std::uint64_t size) {
  auto* const handle = uv_get_osfhandle(_fileno(file));
  LARGE_INTEGER end{};
  end.QuadPart = static_cast<LONGLONG>(size);
  if (SetFilePointerEx(handle, end, nullptr, FILE_BEGIN) != 0) SetEndOfFile(handle);
}

// Does nothing: a Windows service reports "running" as it starts, since it may wait any length of time for its port.
void tell_service_manager(std::string_view /*message*/) {}

bool has_service_manager() {
  return false;
}

bool stderr_is_journal() {
  return false;
}

// Even _Exit lets each DLL clean up, on a heap that a thread may have been killed in the middle of changing.
void exit_at_once(int code) {
  TerminateProcess(GetCurrentProcess(), static_cast<UINT>(code));
  std::_Exit(code);
}

std::uint64_t process_id() {
  return GetCurrentProcessId();
}

bool write_output(Output output, std::string_view utf8) {
  auto* handle = handle_of(output);
  DWORD mode = 0;
  if (GetConsoleMode(handle, &mode) == 0) return write_all(handle, utf8, WriteFile);
  // Write CR LF: while wsl.exe shares the console, a line feed alone does not return to the first column.
  std::string lines;
  for (const char c : utf8) {
    if (c == '\n' && !lines.ends_with('\r')) lines += '\r';
    lines += c;
  }
  return write_all<wchar_t>(handle, win32::wide(lines), WriteConsoleW);
}

bool is_terminal(Output output) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(output), &mode) != 0;
}

bool has_keyboard() {
  return uv_guess_handle(0) == UV_TTY;
}

std::optional<TerminalSize> terminal_size() {
  CONSOLE_SCREEN_BUFFER_INFO info{};
  if (GetConsoleScreenBufferInfo(handle_of(Output::out), &info) == 0) return std::nullopt;
  const auto& window = info.srWindow;
  return TerminalSize{.columns = static_cast<std::size_t>(window.Right - window.Left) + 1,
                      .rows = static_cast<std::size_t>(window.Bottom - window.Top) + 1};
}

bool shows_colour(Output output) {
  auto* handle = handle_of(output);
  DWORD mode = 0;
  return std::getenv("NO_COLOR") == nullptr && GetConsoleMode(handle, &mode) != 0 &&
         SetConsoleMode(handle, mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

}  // namespace towline::os
