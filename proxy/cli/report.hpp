#pragma once

#include "proxy/cli/command.hpp"
#include "proxy/os/log.hpp"

namespace towline::cli {

// `origin` names the flag or argument in an error.
Result<log::Level> parse_log_level(std::string_view origin, const std::string& text);
Result<log::Options> parse_log_flags(const LogFlags& flags);

// Tells the user why the command ends, and returns `code`.
Exit fail(Exit code, const Problem& problem, const LogFlags& flags = {});
// The same, for a function that returns either a value or an exit code.
inline std::unexpected<Exit> failed(Exit code, const Problem& problem, const LogFlags& flags = {}) {
  return std::unexpected(fail(code, problem, flags));
}

void warn(const Problem& problem);

// Writes a command's result to stdout.
Exit print(std::string_view text);

}  // namespace towline::cli
