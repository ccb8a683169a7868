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

using Row = std::vector<std::string>;

// Lines the cells up in columns, and makes them safe to print. An empty cell shows as "-", so that scripts can count.
std::string table_text(std::vector<Row> rows);

// A time in its two largest units, as in "45s", "3m20s" or "2d4h".
std::string age_text(double seconds);

}  // namespace towline::cli
