#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "proxy/event/handle.hpp"
#include "proxy/net/local_socket.hpp"
#include "proxy/os/win32_windows.hpp"
// After windows.h, which it needs.
#include <tlhelp32.h>

namespace towline::net {
namespace {

std::string pipe_of(DWORD pid) {
  return fmt::format(R"(\\.\pipe\towline-{})", pid);
}

Error last_windows_error() {
  const auto code = GetLastError();
  return code == ERROR_ACCESS_DENIED ? Error::from_uv(UV_EACCES) : Error::from_system(static_cast<int>(code));
}

// Whether `pid` is a running service. That makes it trusted, since only an administrator can install one.
bool is_service_process(std::uint64_t pid) {
  static constexpr DWORD kMaxList = 256 * 1024;
  const win32::Owned<SC_HANDLE, CloseServiceHandle> manager(
      OpenSCManagerW(nullptr, nullptr, SC_MANAGER_ENUMERATE_SERVICE));
  const win32::LocalMemory list(LocalAlloc(LPTR, kMaxList));
  DWORD needed = 0;
  DWORD count = 0;
  if (!manager || !list) return false;
  EnumServicesStatusExW(manager.get(), SC_ENUM_PROCESS_INFO, SERVICE_WIN32_OWN_PROCESS, SERVICE_ACTIVE,
                        static_cast<BYTE*>(list.get()), kMaxList, &needed, &count, nullptr, nullptr);
  return std::ranges::any_of(std::span(static_cast<ENUM_SERVICE_STATUS_PROCESSW*>(list.get()), count),
                             [&](const auto& service) { return service.ServiceStatusProcess.dwProcessId == pid; });
}

// Waits up to `limit` for an overlapped read or write. Returns its byte count, or nullopt on failure.
std::optional<DWORD> await_transfer(HANDLE pipe, BOOL begun, OVERLAPPED& operation, Duration limit) {
  if (begun == 0 && GetLastError() != ERROR_IO_PENDING) return std::nullopt;
  if (WaitForSingleObject(operation.hEvent, static_cast<DWORD>(limit.count())) != WAIT_OBJECT_0) CancelIo(pipe);
  DWORD count = 0;
  return GetOverlappedResult(pipe, &operation, &count, TRUE) != 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

// libuv creates the pipe with the default rights. Those let other users open it only to read, so they cannot send a
// request before the rights are narrowed.
Error bind_local(uv_pipe_s* pipe, const std::string& /*name*/) {
  if (const int status = uv_pipe_bind(pipe, pipe_of(GetCurrentProcessId()).c_str()); status != 0)
    return Error::from_uv(status);
  // Network logons are not denied: a session over SSH or WinRM is one, for the client and for the server itself.
  const auto rights = win32::security_descriptor(
      fmt::format("D:P(A;;GA;;;{})(A;;GA;;;SY)(A;;GA;;;BA)(A;;RC;;;S-1-3-4)", win32::narrowest_sid()));
  return rights && SetKernelObjectSecurity(pipe->handle, DACL_SECURITY_INFORMATION, rights.get()) != 0
             ? Error()
             : last_windows_error();
}

std::optional<std::uint32_t> descriptor_of_local(uv_pipe_s* /*pipe*/) {
  return std::nullopt;
}

bool may_use_local(uv_pipe_s* /*accepted*/) {
  return true;
}

std::vector<LocalAddress> list_local_servers() {
  std::vector<LocalAddress> found;
  auto* const raw = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
  if (raw == INVALID_HANDLE_VALUE) return found;
  const win32::Object snapshot(raw);
  PROCESSENTRY32W process{};
  process.dwSize = sizeof(process);
  for (auto more = Process32FirstW(raw, &process); more != 0; more = Process32NextW(raw, &process)) {
    const auto path = pipe_of(process.th32ProcessID);
    if (WaitNamedPipeW(win32::wide(path).c_str(), 1) != 0 || GetLastError() == ERROR_SEM_TIMEOUT)
      found.push_back({.path = path, .name = "", .pid = process.th32ProcessID});
  }
  return found;
}

bool is_trusted_server(const LocalAddress& address) {
  const win32::Object process(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, static_cast<DWORD>(address.pid)));
  return (process && win32::user_sid(process.get()) == win32::user_sid()) || is_service_process(address.pid);
}

std::expected<std::string, Error> ask_local_server(const LocalAddress& address, const std::string& request,
                                                   Duration limit) {
  const auto path = win32::wide(address.path);
  const auto open = [&] {
    // SECURITY_IDENTIFICATION keeps the pipe's server from impersonating this user.
    return CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, 0, nullptr, OPEN_EXISTING,
                       FILE_FLAG_OVERLAPPED | SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION, nullptr);
  };
  auto* raw = open();
  while (raw == INVALID_HANDLE_VALUE && GetLastError() == ERROR_PIPE_BUSY &&
         WaitNamedPipeW(path.c_str(), static_cast<DWORD>(limit.count())) != 0)
    raw = open();
  if (raw == INVALID_HANDLE_VALUE) return std::unexpected(last_windows_error());
  const win32::Object pipe(raw);
  // Checks the server's process id, since anybody can create a pipe named after another process.
  if (ULONG server = 0; GetNamedPipeServerProcessId(raw, &server) != 0 && server != address.pid)
    return std::unexpected(Error::refused());
  const win32::Object event(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  OVERLAPPED operation{};
  operation.hEvent = event.get();
  const auto line = request + "\n";
  std::string answer;
  std::array<char, 16384> piece{};
  auto count = await_transfer(raw, WriteFile(raw, line.data(), static_cast<DWORD>(line.size()), nullptr, &operation),
                              operation, limit);
  while (count && answer.size() < kMaxLocalAnswer) {
    count = await_transfer(raw, ReadFile(raw, piece.data(), piece.size(), nullptr, &operation), operation, limit);
    if (count) answer.append(piece.data(), *count);
  }
  if (count || GetLastError() == ERROR_BROKEN_PIPE) return answer;
  return std::unexpected(GetLastError() == ERROR_OPERATION_ABORTED ? Error::timed_out() : last_windows_error());
}

}  // namespace towline::net
