#include "proxy/service/logon_program_windows.hpp"

#include <fmt/core.h>

#include <thread>

#include "proxy/event/program.hpp"
#include "proxy/event/stop_signals_windows.hpp"
#include "proxy/os/elevation_windows.hpp"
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

InstallStep start_step(const std::string& name) {
  const auto action = [name]() -> Result<void> {
    const auto line = win32::registry_text(HKEY_CURRENT_USER, kRunKey, name).value_or("");
    if (!line.empty()) return win32::start_unelevated(win32::split_command_line(win32::wide(line)));
    return problem(fmt::format(R"(the value {} of HKCU\{} is gone)", name, kRunKey), "Install it again.");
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
    return problem(fmt::format("{} is running already", name), "Stop it with `towline service stop`.");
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
