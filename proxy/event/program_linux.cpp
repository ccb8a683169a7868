#include <unistd.h>

#include <cstdlib>

#include "proxy/base/text.hpp"
#include "proxy/event/program.hpp"

namespace towline::event {

std::string shell_line(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const auto& argument : arguments) words.push_back(shell_word(argument));
  return join(words, " ");
}

std::optional<std::string> find_program(const std::string& name) {
  const char* variable = std::getenv("PATH");
  for (const auto directory : split(variable == nullptr ? "/usr/bin:/bin" : variable, ':')) {
    auto path = std::string(directory) + "/" + name;
    if (directory.starts_with('/') && access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

std::expected<Launch, std::string> prepare_launch(std::vector<std::string> arguments) {
  return Launch{.arguments = std::move(arguments)};
}

}  // namespace towline::event
