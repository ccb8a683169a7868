// Plays wsl.exe or netsh.exe. It sends its arguments to the test that listens at STAND_IN_PORT, which sends back an
// exit code and the output. The connection closes when this process dies, which the test can see.
//
// As `stand-in --unelevated PROGRAM ARGUMENT...` it runs a program without the administrators' group instead.
// As `stand-in --handles PID` it prints how many handles that process has.
// As `stand-in --trust FILE` it adds a certificate, in DER, to Windows' roots.
// As `wsl --interactive` it takes the console as wsl.exe does for a command in the guest, until that gets a ^C.
#include <winsock2.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"
// After windows.h, which they need.
#include <wincrypt.h>
#include <winternl.h>

using namespace towline;

namespace {

constexpr int kBroken = 99;

int run_unelevated(std::span<const std::string> command) {
  std::array<char, SECURITY_MAX_SID_SIZE> administrators{};
  DWORD size = administrators.size();
  CreateWellKnownSid(WinBuiltinAdministratorsSid, nullptr, administrators.data(), &size);
  SID_AND_ATTRIBUTES disabled{.Sid = administrators.data(), .Attributes = 0};
  HANDLE own = nullptr;
  HANDLE restricted = nullptr;
  STARTUPINFOW startup{};
  GetStartupInfoW(&startup);
  PROCESS_INFORMATION child{};
  DWORD code = kBroken;
  if (OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &own) != 0 &&
      CreateRestrictedToken(own, 0, 1, &disabled, 0, nullptr, 0, nullptr, &restricted) != 0 &&
      CreateProcessAsUserW(restricted, nullptr, win32::wide(win32::command_line(command)).data(), nullptr, nullptr,
                           TRUE, 0, nullptr, nullptr, &startup, &child) != 0) {
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &code);
  }
  return static_cast<int>(code);
}

// Wine's GetProcessHandleCount always says zero.
int count_handles(const std::string& process) {
  struct Entry {
    ULONG process;
    std::array<ULONG, 5> rest;
  };
  struct Table {
    alignas(void*) ULONG count;
    ULONG padding;
    std::array<Entry, 1U << 19U> entries;
  };
  const auto table = std::make_unique<Table>();
  if (NtQuerySystemInformation(SystemHandleInformation, table.get(), sizeof(Table), nullptr) != 0) return kBroken;
  const auto count =
      std::ranges::count(std::span(table->entries).first(table->count), std::stoul(process), &Entry::process);
  return os::write_output(os::Output::out, std::to_string(count)) ? 0 : kBroken;
}

int trust(const std::string& file) {
  std::ostringstream read;
  read << std::ifstream(file, std::ios::binary).rdbuf();
  const auto bytes = read.str();
  auto* roots = CertOpenStore(CERT_STORE_PROV_SYSTEM_W, 0, 0, CERT_SYSTEM_STORE_LOCAL_MACHINE, L"ROOT");
  const auto added =
      CertAddEncodedCertificateToStore(roots, X509_ASN_ENCODING, reinterpret_cast<const BYTE*>(bytes.data()),
                                       static_cast<DWORD>(bytes.size()), CERT_STORE_ADD_ALWAYS, nullptr);
  return added != 0 && CertCloseStore(roots, 0) != 0 ? 0 : kBroken;
}

int hold_console() {
  auto* const input = GetStdHandle(STD_INPUT_HANDLE);
  SetConsoleMode(input, ENABLE_WINDOW_INPUT);
  SetConsoleMode(GetStdHandle(STD_OUTPUT_HANDLE),
                 ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING | DISABLE_NEWLINE_AUTO_RETURN);
  for (DWORD mode = 0; GetConsoleMode(input, &mode) != 0 && (mode & ENABLE_PROCESSED_INPUT) == 0;) Sleep(10);
  os::write_output(os::Output::out, "waiting\n");
  INPUT_RECORD record{};
  for (DWORD count = 0; ReadConsoleInputW(input, &record, 1, &count) != 0;) {
    if (record.EventType != KEY_EVENT || record.Event.KeyEvent.uChar.UnicodeChar != L'\x03') continue;
    os::write_output(os::Output::out, "interrupted\n");
    return 0;
  }
  return kBroken;
}

int play(const std::vector<std::string>& arguments, const char* port) {
  WSADATA ignored{};
  WSAStartup(MAKEWORD(2, 2), &ignored);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(static_cast<u_short>(std::strtoul(port, nullptr, 10)));
  const SOCKET link = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(link, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) return kBroken;

  const char* utf8 = std::getenv("WSL_UTF8");
  auto request = os::own_executable().stem().string() + '\0' + (utf8 == nullptr ? "" : utf8);
  for (const auto& argument : arguments) request += '\0' + argument;
  request += '\n';
  send(link, request.data(), static_cast<int>(request.size()), 0);

  int code = -1;
  std::array<char, 4096> buffer{};
  for (int count = 0; (count = recv(link, buffer.data(), buffer.size(), 0)) > 0;) {
    std::string_view text(buffer.data(), static_cast<std::size_t>(count));
    if (code < 0) {
      code = static_cast<unsigned char>(text.front());
      text.remove_prefix(1);
    }
    os::write_output(os::Output::out, text);
  }
  return code < 0 ? kBroken : code;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that would fail the test, as it should
int main(int argc, char** argv) {
  const auto arguments = os::prepare_process(argc, argv);
  if (!arguments.empty() && arguments.front() == "--unelevated") return run_unelevated(std::span(arguments).subspan(1));
  if (!arguments.empty() && arguments.front() == "--interactive") return hold_console();
  if (arguments.size() == 2 && arguments.front() == "--handles") return count_handles(arguments.back());
  if (arguments.size() == 2 && arguments.front() == "--trust") return trust(arguments.back());
  const char* port = std::getenv("STAND_IN_PORT");
  return port == nullptr ? kBroken : play(arguments, port);
}
