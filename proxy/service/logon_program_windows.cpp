#include "proxy/service/logon_program_windows.hpp"

#include <fmt/core.h>

#include <cstddef>
#include <cstring>
#include <thread>

#include "proxy/event/program.hpp"
#include "proxy/event/stop_signals_windows.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::service::logon_program {
namespace {

constexpr const char* kRunKey = R"(Software\Microsoft\Windows\CurrentVersion\Run)";
constexpr DWORD kPollMs = 50;
constexpr DWORD kTimeoutMs = 120'000;
constexpr DWORD kRestartMs = 2000;

// The name of the stop event. The event exists while the program runs in any of the user's sessions, and setting it
// asks the program to stop.
std::wstring event_name(const std::string& name) {
  return win32::wide(fmt::format(R"(Global\{}-{})", name, win32::user_sid()));
}

win32::Object open_event(const std::string& name) {
  return win32::Object(OpenEventW(EVENT_MODIFY_STATE | SYNCHRONIZE, FALSE, event_name(name).c_str()));
}

Result<void> registry_result(LSTATUS status) {
  if (status == ERROR_SUCCESS) return {};
  return problem(fmt::format(R"(cannot change HKCU\{}: {})", kRunKey, win32::error_text(static_cast<DWORD>(status))),
                 "A policy or a virus scanner may forbid programs at logon.");
}

// Marks an executable image as a GUI program in its PE header, so that Windows opens no console for it.
void make_windowless(std::string& image) {
  LONG header = 0;
  std::memcpy(&header, &image.at(offsetof(IMAGE_DOS_HEADER, e_lfanew)), sizeof(header));
  image.at(static_cast<std::size_t>(header) + offsetof(IMAGE_NT_HEADERS, OptionalHeader.Subsystem)) =
      IMAGE_SUBSYSTEM_WINDOWS_GUI;
}

// Starts a process that inherits no handles. libuv's children do inherit them, and this long-lived one would keep the
// caller's pipes open. If `parent` is given, the process becomes its child and gets its rights instead of ours.
bool start_detached(const std::filesystem::path& program, const std::string& command_line, DWORD flags, HANDLE parent) {
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<std::byte> storage(size);
  STARTUPINFOEXW startup{};
  startup.StartupInfo.cb = sizeof(startup);
  startup.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(storage.data());
  if (InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size) == 0) return false;
  const win32::Owned<LPPROC_THREAD_ATTRIBUTE_LIST, DeleteProcThreadAttributeList> attributes(startup.lpAttributeList);
  if (parent != nullptr) {
    UpdateProcThreadAttribute(attributes.get(), 0, PROC_THREAD_ATTRIBUTE_PARENT_PROCESS, static_cast<void*>(&parent),
                              sizeof(parent), nullptr, nullptr);
  }
  PROCESS_INFORMATION started{};
  if (CreateProcessW(program.c_str(), win32::wide(command_line).data(), nullptr, nullptr, FALSE,
                     DETACHED_PROCESS | EXTENDED_STARTUPINFO_PRESENT | flags, nullptr, program.root_path().c_str(),
                     &startup.StartupInfo, &started) == 0) {
    return false;
  }
  CloseHandle(started.hThread);
  CloseHandle(started.hProcess);
  return true;
}

// Opens this user's Explorer process. Null if there is none.
win32::Object open_shell() {
  DWORD id = 0;
  GetWindowThreadProcessId(GetShellWindow(), &id);
  win32::Object shell(OpenProcess(PROCESS_CREATE_PROCESS | PROCESS_QUERY_LIMITED_INFORMATION, FALSE, id));
  if (shell && win32::user_sid(shell.get()) != win32::user_sid()) shell.reset();
  return shell;
}

}  // namespace

bool exists(const std::string& name) {
  return win32::registry_text(HKEY_CURRENT_USER, kRunKey, name).has_value();
}

InstallStep stop_step(const std::string& name) {
  const auto action = [name]() -> Result<void> {
    for (DWORD waited = 0; waited < kTimeoutMs; waited += kPollMs) {
      if (const auto event = open_event(name); !event || SetEvent(event.get()) == 0) return {};
      Sleep(kPollMs);
    }
    return problem(fmt::format("{} did not stop in time", name), "Run this again when its connections have drained.");
  };
  return {.description = fmt::format("stop {}, letting its connections drain", name), .action = action};
}

InstallStep copy_step(const std::filesystem::path& to) {
  auto step = copy_program_step(to, make_windowless);
  step.description += ", marked to have no console window";
  return step;
}

InstallStep register_step(const std::string& name, const std::string& command_line) {
  const auto action = [name, command = win32::wide(command_line)] {
    return registry_result(RegSetKeyValueW(HKEY_CURRENT_USER, win32::wide(kRunKey).c_str(), win32::wide(name).c_str(),
                                           REG_SZ, command.c_str(),
                                           static_cast<DWORD>((command.size() + 1) * sizeof(wchar_t))));
  };
  return {.description = fmt::format("start it at this user's logon, by the value {} of HKCU\\{}:\n{}", name, kRunKey,
                                     command_line),
          .action = action};
}

InstallStep start_step(const std::filesystem::path& program, const std::string& command_line) {
  const auto action = [=]() -> Result<void> {
    // Prefer to start it as a child of Explorer, as at logon, so that it is not elevated. Otherwise try to leave the
    // terminal's job object, whose processes end when the terminal closes.
    const auto shell = open_shell();
    if ((shell && start_detached(program, command_line, 0, shell.get())) ||
        start_detached(program, command_line, CREATE_BREAKAWAY_FROM_JOB, nullptr) ||
        start_detached(program, command_line, 0, nullptr)) {
      return {};
    }
    return problem("cannot start it: " + win32::error_text(), "A policy or a virus scanner may forbid it.");
  };
  return {.description = "start it now", .action = action};
}

InstallStep delete_step(const std::string& name) {
  return {.description = fmt::format("delete the value {} of HKCU\\{}", name, kRunKey), .action = [name] {
            return registry_result(
                RegDeleteKeyValueW(HKEY_CURRENT_USER, win32::wide(kRunKey).c_str(), win32::wide(name).c_str()));
          }};
}

Result<int> supervise(const std::string& name, const std::vector<std::string>& worker) {
  // Grant the user access explicitly: by default, the user's unelevated processes cannot open an elevated one's event.
  const auto descriptor = win32::security_descriptor(fmt::format("D:(A;;GA;;;{})", win32::user_sid()));
  SECURITY_ATTRIBUTES access{
      .nLength = sizeof(access), .lpSecurityDescriptor = descriptor.get(), .bInheritHandle = FALSE};
  const auto wide_name = event_name(name);
  const win32::Object stop(CreateEventW(&access, TRUE, FALSE, wide_name.c_str()));
  if (!stop || GetLastError() == ERROR_ALREADY_EXISTS) {
    return problem(fmt::format("{} is running already", name), "To restart it, run `towline service install` again.");
  }
  do {
    std::ignore = event::run_program(worker, std::nullopt);
  } while (WaitForSingleObject(stop.get(), kRestartMs) == WAIT_TIMEOUT);
  return 0;
}

int host(const std::string& name, const std::function<int()>& body) {
  std::thread([stop = open_event(name)] {
    if (stop && WaitForSingleObject(stop.get(), INFINITE) == WAIT_OBJECT_0) event::request_stop();
  }).detach();
  return body();
}

}  // namespace towline::service::logon_program
