#include <array>
#include <cstdlib>

#include "config/encoding.hpp"
#include "config/text.hpp"
#include "proxy/io/program.hpp"
#include "proxy/io/win32_windows.hpp"

namespace towline::io {

std::string shell_line(const std::vector<std::string>& arguments) {
  return win32::command_line(arguments);
}

std::optional<std::string> find_program(const std::string& name) {
  std::array<wchar_t, MAX_PATH> system{};
  GetSystemDirectoryW(system.data(), system.size());
  const wchar_t* variable = _wgetenv(L"PATH");
  const auto directories = win32::narrow(system.data()) + ";" + win32::narrow(variable == nullptr ? L"" : variable);
  for (const auto directory : config::split(directories, ';')) {
    const auto path =
        config::to_path(directory) / config::to_path(config::lower(name).ends_with(".exe") ? name : name + ".exe");
    if (path.is_absolute() && GetFileAttributesW(path.c_str()) != INVALID_FILE_ATTRIBUTES)
      return config::path_text(path);
  }
  return std::nullopt;
}

}  // namespace towline::io
