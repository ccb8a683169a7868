#include "proxy/cli/report.hpp"

#include <algorithm>
#include <ranges>

#include "config/text.hpp"
#include "proxy/io/process.hpp"

namespace towline::cli {
namespace {

Result<std::size_t> choose(std::string_view flag, std::string_view text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, config::lower(config::trim(text)));
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  return problem(fmt::format("{}: {} is not known", flag, config::quote(text)),
                 fmt::format("{}Choose from {}.", config::suggestion(text, choices), config::join(choices)));
}

void tell(std::string_view label, std::string_view colour, const Problem& problem) {
  auto text = io::shows_colour(io::Output::err) ? fmt::format("{}{}\x1b[0m", colour, label) : std::string(label);
  text += fmt::format(" {}\n", config::printable(problem.what));
  for (const auto line : std::views::split(problem.fix, '\n')) {
    text += fmt::format("  {}\n", config::printable({line.begin(), line.end()}));
  }
  io::write_output(io::Output::err, text);
}

}  // namespace

Result<log::Options> parse_log_flags(const LogFlags& flags) {
  const auto level = choose("--log-level", config::lower(flags.level) == "warn" ? "warning" : flags.level,
                            {"debug", "info", "warning", "error", "off"});
  if (!level) return std::unexpected(level.error());
  const auto format = choose("--log-format", flags.format, {"text", "json"});
  if (!format) return std::unexpected(format.error());
  return log::Options{.level = static_cast<log::Level>(*level), .json = *format == 1, .file = flags.file};
}

Exit fail(Exit code, const Problem& problem, const LogFlags& flags) {
  // A log that a program reads, or that goes to a file, gets the reason too. A JSON stderr gets nothing else.
  const auto options = parse_log_flags(flags).value_or(log::Options{});
  if (log::enabled(log::Level::error) && (options.json || !options.file.empty())) {
    log::write(log::Level::error, config::one_line(problem));
    if (options.file.empty()) return code;
  }
  tell("error:", "\x1b[31m", problem);
  return code;
}

void warn(const Problem& problem) {
  tell("warning:", "\x1b[33m", problem);
}

Exit print(std::string_view text) {
  if (io::write_output(io::Output::out, text)) return Exit::success;
  return fail(Exit::failure, {.what = "cannot write to stdout", .fix = "Check where the output is sent."});
}

}  // namespace towline::cli
