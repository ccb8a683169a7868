#include <array>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/event/program.hpp"
#include "proxy/os/process.hpp"
#include "proxy/os/win32_windows.hpp"

namespace towline::event {
namespace {

std::filesystem::path system_directory() {
  std::array<wchar_t, MAX_PATH> system{};
  GetSystemDirectoryW(system.data(), system.size());
  return system.data();
}

// Finds the program that `path` names, with or without its extension. Only the PATHEXT extensions that need no script
// host are tried.
std::optional<std::string> program_at(const std::filesystem::path& path) {
  const auto written = lower(path_text(path.extension()));
  std::error_code ignored;
  for (const auto* extension : {".com", ".exe", ".bat", ".cmd"}) {
    auto candidate = path;
    if (written != extension) candidate += extension;
    if (is_regular_file(candidate, ignored)) return path_text(candidate.make_preferred());
  }
  return std::nullopt;
}

}  // namespace

std::string shell_line(const std::vector<std::string>& arguments) {
  return win32::command_line(arguments);
}

std::optional<std::string> find_program(const std::string& name) {
  const auto directories = path_text(system_directory()) + ";" + os::environment("PATH");
  for (const auto directory : split(directories, ';')) {
    const auto path = to_path(directory) / to_path(name);
    if (auto found = path.is_absolute() ? program_at(path) : std::nullopt) return found;
  }
  return std::nullopt;
}

std::expected<Launch, std::string> prepare_launch(std::vector<std::string> arguments) {
  auto& program = arguments.front();
  const auto path = to_path(program);
  program = (path.has_parent_path() ? program_at(path) : find_program(program)).value_or(program);
  const auto extension = lower(path_text(to_path(program).extension()));
  if (extension != ".bat" && extension != ".cmd") return Launch{.arguments = std::move(arguments)};
  // Only cmd.exe runs a batch file. Inside quotes it takes every character literally, except those rejected here.
  for (auto& word : arguments) {
    if (word.find_first_of("\"%\r\n") != std::string::npos)
      return std::unexpected("it is a batch file, which cannot safely be given a quote, a % or a line break");
    if (word.empty() || word.find_first_of(" \t&|<>^(),;=!") != std::string::npos)
      word.insert(0, 1, '"').push_back('"');
  }
  return Launch{.arguments = {path_text(system_directory() / "cmd.exe"), "/d", "/v:off", "/s", "/c",
                              '"' + join(arguments, " ") + '"'},
                .quoted = true};
}

}  // namespace towline::event
