#include "proxy/os/elevation_windows.hpp"

#include <fmt/core.h>

#include "proxy/base/encoding.hpp"
#include "proxy/os/com_windows.hpp"
#include "proxy/os/process.hpp"
// After windows.h, which they need.
#include <exdisp.h>
#include <shellapi.h>
#include <shldisp.h>
#include <shlobj.h>

namespace towline::win32 {
namespace {

// NOLINTBEGIN(*-union-access): a VARIANT is one

// The automation object inside the desktop's Explorer, as in Microsoft's sample "Execute In Explorer".
ComObject<IShellDispatch2> desktop_shell() {
  const auto windows = com_create<IShellWindows>(CLSID_ShellWindows);
  VARIANT none{};
  long window = 0;
  IDispatch* found = nullptr;
  if (windows) windows->FindWindowSW(&none, &none, SWC_DESKTOP, &window, SWFO_NEEDDISPATCH, &found);
  const auto services = com_cast<IServiceProvider>(ComObject<IDispatch>(found).get());
  void* browser = nullptr;
  if (services) services->QueryService(SID_STopLevelBrowser, IID_IShellBrowser, &browser);
  const auto view =
      com_get(ComObject<IShellBrowser>(static_cast<IShellBrowser*>(browser)), &IShellBrowser::QueryActiveShellView);
  void* background = nullptr;
  if (view) view->GetItemObject(SVGIO_BACKGROUND, IID_IDispatch, &background);
  const auto folder = com_cast<IShellFolderViewDual>(ComObject<IDispatch>(static_cast<IDispatch*>(background)).get());
  return com_cast<IShellDispatch2>(com_get(folder, &IShellFolderViewDual::get_Application).get());
}

bool start_by_desktop(std::span<const std::string> command) {
  const ComSession session;
  const auto shell = desktop_shell();
  const ComString program(SysAllocString(wide(command.front()).c_str()));
  const ComString text(SysAllocString(wide(command_line(command.subspan(1))).c_str()));
  const ComString root(SysAllocString(to_path(command.front()).root_path().c_str()));
  const auto as_variant = [](const ComString& string) {
    VARIANT value{};
    value.vt = VT_BSTR;
    value.bstrVal = string.get();
    return value;
  };
  return shell && shell->ShellExecute(program.get(), as_variant(text), as_variant(root), {}, {}) == S_OK;
}

// NOLINTEND(*-union-access)

// The process inherits no handles. libuv's children do, and a long-lived one would keep the caller's pipes open.
bool start_detached(std::span<const std::string> command, DWORD flags) {
  const auto program = to_path(command.front());
  STARTUPINFOW startup{};
  startup.cb = sizeof(startup);
  PROCESS_INFORMATION started{};
  if (CreateProcessW(program.c_str(), wide(command_line(command)).data(), nullptr, nullptr, FALSE,
                     DETACHED_PROCESS | CREATE_UNICODE_ENVIRONMENT | flags, nullptr, program.root_path().c_str(),
                     &startup, &started) == 0)
    return false;
  CloseHandle(started.hThread);
  CloseHandle(started.hProcess);
  return true;
}

}  // namespace

bool runs_as_other_account() {
  DWORD id = 0;
  if (GetWindowThreadProcessId(GetShellWindow(), &id) == 0) return false;
  const Object shell(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, id));
  return !shell || user_sid(shell.get()) != user_sid();
}

Result<void> run_elevated(std::span<const std::string> command) {
  std::optional<ComSession> session(std::in_place);
  const auto program = wide(command.front());
  const auto arguments = wide(command_line(command.subspan(1)));
  SHELLEXECUTEINFOW request{};
  request.cbSize = sizeof(request);
  request.fMask = SEE_MASK_NOCLOSEPROCESS | SEE_MASK_NOASYNC | SEE_MASK_FLAG_NO_UI;
  request.hwnd = GetConsoleWindow();  // without a window, the prompt only blinks in the taskbar
  request.lpVerb = L"runas";
  request.lpFile = program.c_str();
  request.lpParameters = arguments.c_str();
  request.nShow = SW_HIDE;
  if (ShellExecuteExW(&request) == 0)
    return problem(GetLastError() == ERROR_CANCELLED ? "no administrator agreed" : error_text(), "");
  const Object process(request.hProcess);
  session.reset();  // it has a window, whose messages nobody would take during the wait
  DWORD code = 1;
  if (WaitForSingleObject(process.get(), INFINITE) == WAIT_OBJECT_0) GetExitCodeProcess(process.get(), &code);
  return code == 0 ? Result<void>() : problem(fmt::format("a command ended with {}", code), "");
}

Result<void> start_unelevated(std::span<const std::string> command) {
  if (os::is_privileged() && GetShellWindow() != nullptr) {
    if (start_by_desktop(command)) return {};
    return problem("the desktop did not start it", "Run `towline service start` in an ordinary terminal.");
  }
  // The processes in a terminal's job object end when the terminal closes. Not every job may be left.
  if (start_detached(command, CREATE_BREAKAWAY_FROM_JOB) || start_detached(command, 0)) return {};
  return problem("cannot start it: " + error_text(), "A policy or a virus scanner may forbid it.");
}

}  // namespace towline::win32
