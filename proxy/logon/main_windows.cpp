// towlinew.exe, which starts the towline.exe beside it with the same arguments. Windows opens a window for a console
// program that it starts at logon, and this one is none.
#include <windows.h>

#include <filesystem>
#include <string>

// NOLINTNEXTLINE(bugprone-exception-escape,readability-*): Windows gives it its name and its parameters
int WINAPI WinMain(HINSTANCE /*instance*/, HINSTANCE /*previous*/, LPSTR /*arguments*/, int /*show*/) {
  std::wstring own(32768, L'\0');
  own.resize(GetModuleFileNameW(nullptr, own.data(), static_cast<DWORD>(own.size())));
  const auto program = std::filesystem::path(own).replace_filename("towline.exe");
  std::wstring command_line = GetCommandLineW();
  STARTUPINFOW startup{};
  startup.cb = sizeof(startup);
  PROCESS_INFORMATION started{};
  return CreateProcessW(program.c_str(), command_line.data(), nullptr, nullptr, FALSE,
                        CREATE_NO_WINDOW | CREATE_UNICODE_ENVIRONMENT, nullptr, nullptr, &startup, &started) != 0
             ? 0
             : 1;
}
