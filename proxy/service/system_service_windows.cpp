#include "proxy/service/system_service_windows.hpp"

#include <fmt/core.h>

#include <array>
#include <mutex>

#include "proxy/base/encoding.hpp"
#include "proxy/event/stop_signals_windows.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/win32_windows.hpp"
#include "tls/crypto.hpp"
// Must come after windows.h.
#include <aclapi.h>

namespace towline::service::system_service {
namespace {

using Service = win32::Owned<SC_HANDLE, CloseServiceHandle>;

constexpr DWORD kPollMs = 50;
constexpr DWORD kTimeoutMs = 120'000;
constexpr DWORD kRestartMs = 2000;
constexpr const wchar_t* kAccount = L"NT AUTHORITY\\LocalService";

std::unexpected<Problem> failure(std::string_view verb, const std::string& name, DWORD code = GetLastError()) {
  return problem(fmt::format("cannot {} the service {}: {}", verb, name, win32::error_text(code)),
                 "Close the Services window if it is open, and run this again as administrator.");
}

Service open(const std::string& name, DWORD access) {
  Service manager(OpenSCManagerW(nullptr, nullptr, SC_MANAGER_CONNECT));
  Service service(manager ? OpenServiceW(manager.get(), win32::wide(name).c_str(), access) : nullptr);
  const auto code = GetLastError();  // for the caller; closing the manager may change it
  manager.reset();
  SetLastError(code);
  return service;
}

Result<void> reach_state(const Service& service, const std::string& name, DWORD wanted) {
  SERVICE_STATUS status{};
  for (DWORD waited = 0; waited < kTimeoutMs; waited += kPollMs) {
    if (QueryServiceStatus(service.get(), &status) == 0) return failure("query", name);
    if (status.dwCurrentState == wanted) return {};
    if (status.dwCurrentState == SERVICE_STOPPED) break;
    // One that is still starting takes no request, so this is not sent just once.
    if (wanted == SERVICE_STOPPED && status.dwCurrentState == SERVICE_RUNNING)
      ControlService(service.get(), SERVICE_CONTROL_STOP, &status);
    Sleep(kPollMs);
  }
  return problem(fmt::format("the service {} did not {}", name, wanted == SERVICE_STOPPED ? "stop in time" : "start"),
                 "See its log, and run this again.");
}

// After a failure, Windows has a restart queued, which only fails while the service is disabled.
Result<void> outwait_restart(const Service& service, const std::string& name) {
  SERVICE_STATUS status{};
  if (QueryServiceStatus(service.get(), &status) == 0) return failure("query", name);
  if (status.dwWin32ExitCode == NO_ERROR || status.dwWin32ExitCode == ERROR_SERVICE_NEVER_STARTED) return {};
  const auto set_start = [&](DWORD type) {
    return ChangeServiceConfigW(service.get(), SERVICE_NO_CHANGE, type, SERVICE_NO_CHANGE, nullptr, nullptr, nullptr,
                                nullptr, nullptr, nullptr, nullptr) != 0;
  };
  if (!set_start(SERVICE_DISABLED)) return failure("stop", name);
  Sleep(kRestartMs + (kRestartMs / 2));
  return set_start(SERVICE_AUTO_START) ? reach_state(service, name, SERVICE_STOPPED) : failure("change", name);
}

Result<void> register_service(const std::string& name, const std::string& command_line) {
  const auto wide_name = win32::wide(name);
  const auto command = win32::wide(command_line);
  // Update an existing service instead of recreating it: a deleted service lingers while any program has it open.
  auto service = open(name, SERVICE_ALL_ACCESS);
  if (service) {
    if (ChangeServiceConfigW(service.get(), SERVICE_WIN32_OWN_PROCESS, SERVICE_AUTO_START, SERVICE_ERROR_NORMAL,
                             command.c_str(), nullptr, nullptr, nullptr, kAccount, L"", nullptr) == 0) {
      return failure("change", name);
    }
  } else {
    const Service manager(OpenSCManagerW(nullptr, nullptr, SC_MANAGER_CREATE_SERVICE));
    if (!manager) return failure("create", name);
    service.reset(CreateServiceW(manager.get(), wide_name.c_str(), wide_name.c_str(), SERVICE_ALL_ACCESS,
                                 SERVICE_WIN32_OWN_PROCESS, SERVICE_AUTO_START, SERVICE_ERROR_NORMAL, command.c_str(),
                                 nullptr, nullptr, nullptr, kAccount, L""));
    if (!service) return failure("create", name);
  }
  std::wstring text = L"Relays TCP ports to a Kubernetes or Juju controller.";
  SERVICE_DESCRIPTIONW description{.lpDescription = text.data()};
  SC_ACTION restart{.Type = SC_ACTION_RESTART, .Delay = kRestartMs};  // Windows repeats the last action
  SERVICE_FAILURE_ACTIONSW actions{
      .dwResetPeriod = INFINITE, .lpRebootMsg = nullptr, .lpCommand = nullptr, .cActions = 1, .lpsaActions = &restart};
  SERVICE_FAILURE_ACTIONS_FLAG on_any_failure{.fFailureActionsOnNonCrashFailures = TRUE};
  SERVICE_SID_INFO own_sid{.dwServiceSidType = SERVICE_SID_TYPE_UNRESTRICTED};
  if (ChangeServiceConfig2W(service.get(), SERVICE_CONFIG_FAILURE_ACTIONS, &actions) == 0 ||
      (ChangeServiceConfig2W(service.get(), SERVICE_CONFIG_SERVICE_SID_INFO, &own_sid) == 0 &&
       GetLastError() != ERROR_INVALID_LEVEL))  // Wine has no service SIDs
    return failure("configure", name);
  ChangeServiceConfig2W(service.get(), SERVICE_CONFIG_FAILURE_ACTIONS_FLAG, &on_any_failure);
  ChangeServiceConfig2W(service.get(), SERVICE_CONFIG_DESCRIPTION, &description);
  return {};
}

// The state of the running service. It is global because the dispatcher's entry point takes no context argument.
struct ServiceContext {
  std::wstring name;
  std::function<int()> body;
  std::mutex mutex;
  SERVICE_STATUS_HANDLE handle = nullptr;
  int exit_code = 0;
};

ServiceContext& hosted() {
  static ServiceContext instance;
  return instance;
}

void report(DWORD state, int exit_code = 0) {
  auto& self = hosted();
  const std::scoped_lock lock(self.mutex);
  SERVICE_STATUS status{
      .dwServiceType = SERVICE_WIN32_OWN_PROCESS,
      .dwCurrentState = state,
      .dwControlsAccepted = state == SERVICE_RUNNING ? DWORD{SERVICE_ACCEPT_STOP | SERVICE_ACCEPT_SHUTDOWN} : 0,
      .dwWin32ExitCode = exit_code == 0 ? DWORD{NO_ERROR} : DWORD{ERROR_SERVICE_SPECIFIC_ERROR},
      .dwServiceSpecificExitCode = static_cast<DWORD>(exit_code),
      .dwCheckPoint = 0,
      .dwWaitHint = state == SERVICE_STOP_PENDING ? kTimeoutMs : 0};
  self.exit_code = exit_code;
  if (self.handle != nullptr) SetServiceStatus(self.handle, &status);
  if (state == SERVICE_STOPPED) self.handle = nullptr;
}

DWORD WINAPI on_control(DWORD control, DWORD /*event*/, void* /*data*/, void* /*context*/) {
  if (control == SERVICE_CONTROL_INTERROGATE) return NO_ERROR;
  if (control != SERVICE_CONTROL_STOP && control != SERVICE_CONTROL_SHUTDOWN) return ERROR_CALL_NOT_IMPLEMENTED;
  report(SERVICE_STOP_PENDING);
  event::request_stop();
  return NO_ERROR;
}

void WINAPI service_main(DWORD /*argc*/, wchar_t** /*argv*/) {
  hosted().handle = RegisterServiceCtrlHandlerExW(hosted().name.c_str(), on_control, nullptr);
  report(SERVICE_RUNNING);
  report(SERVICE_STOPPED, hosted().body());
}

}  // namespace

bool exists(const std::string& name) {
  return open(name, SERVICE_QUERY_STATUS) != nullptr;
}

std::string sid_of(const std::string& name) {
  std::string utf16;
  for (const char c : name) utf16 += {static_cast<char>(std::toupper(static_cast<unsigned char>(c))), '\0'};
  std::array<std::uint32_t, 5> parts{};
  tls::sha1(utf16).copy(reinterpret_cast<char*>(parts.data()), sizeof(parts));
  std::string sid = "S-1-5-80";
  for (const auto part : parts) sid += fmt::format("-{}", part);
  return sid;
}

InstallStep stop_step(const std::string& name) {
  const auto action = [name]() -> Result<void> {
    const auto service = open(name, SERVICE_STOP | SERVICE_QUERY_STATUS | SERVICE_CHANGE_CONFIG);
    if (!service) return failure("stop", name);
    const auto stopped = reach_state(service, name, SERVICE_STOPPED);
    return stopped ? outwait_restart(service, name) : stopped;
  };
  return {.description = fmt::format("stop the service {}, letting its connections drain", name), .action = action};
}

InstallStep grant_step(const std::string& name, const std::filesystem::path& directory, bool secret) {
  const auto action = [sid = sid_of(name), directory, secret]() -> Result<void> {
    if (auto checked = os::check_links(directory); !checked) return checked;
    std::error_code ignored;
    std::filesystem::create_directories(directory, ignored);
    // Give the service Modify on the whole tree, and limit OWNER RIGHTS (S-1-3-4) to reading permissions. The service's
    // files belong to LocalService, and as their owner it could otherwise change their permissions.
    const auto modify = fmt::format("(A;OICI;0x1301bf;;;{})(A;OICI;RC;;;S-1-3-4)", sid);
    const auto descriptor =
        win32::security_descriptor((secret ? "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)" : "D:") + modify);
    BOOL present = FALSE;
    BOOL defaulted = FALSE;
    ACL* list = nullptr;
    DWORD code = ERROR_INVALID_ACL;
    if (descriptor && GetSecurityDescriptorDacl(descriptor.get(), &present, &list, &defaulted) != 0) {
      code = SetNamedSecurityInfoW(directory.wstring().data(), SE_FILE_OBJECT,
                                   DACL_SECURITY_INFORMATION | (secret ? PROTECTED_DACL_SECURITY_INFORMATION
                                                                       : UNPROTECTED_DACL_SECURITY_INFORMATION),
                                   nullptr, nullptr, list, nullptr);
    }
    if (code == ERROR_SUCCESS) return {};
    return problem(fmt::format("cannot prepare {}: {}", path_text(directory), win32::error_text(code)),
                   "Run this as administrator.");
  };
  return {.description = fmt::format("let the service {} write to {}", name, path_text(directory)), .action = action};
}

InstallStep register_step(const std::string& name, const std::string& command_line) {
  return {
      .description = fmt::format(
          "register the service {}, to start at boot as LocalService and restart on failure:\n{}", name, command_line),
      .action = [=] { return register_service(name, command_line); }};
}

InstallStep start_step(const std::string& name) {
  const auto action = [name]() -> Result<void> {
    const auto service = open(name, SERVICE_START | SERVICE_QUERY_STATUS);
    if (!service || (StartServiceW(service.get(), 0, nullptr) == 0 && GetLastError() != ERROR_SERVICE_ALREADY_RUNNING))
      return failure("start", name);
    return reach_state(service, name, SERVICE_RUNNING);
  };
  return {.description = "start the service " + name, .action = action};
}

InstallStep delete_step(const std::string& name) {
  const auto action = [name]() -> Result<void> {
    const auto service = open(name, DELETE);
    if (service && (DeleteService(service.get()) != 0 || GetLastError() == ERROR_SERVICE_MARKED_FOR_DELETE)) return {};
    return failure("delete", name);
  };
  return {.description = "delete the service " + name, .action = action};
}

Result<int> host(const std::string& name, const std::function<int()>& body) {
  hosted().name = win32::wide(name);
  hosted().body = body;
  const std::array<SERVICE_TABLE_ENTRYW, 2> table{{{hosted().name.data(), service_main}, {nullptr, nullptr}}};
  if (StartServiceCtrlDispatcherW(table.data()) != 0) return hosted().exit_code;
  return problem("`service run` is how Windows starts towline", "Use `towline service start`.");
}

}  // namespace towline::service::system_service
