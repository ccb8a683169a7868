#include "proxy/cli/report.hpp"

#include <algorithm>
#include <ranges>

#include "proxy/base/lookalike.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/process.hpp"

namespace towline::cli {
namespace {

Result<std::size_t> choose(std::string_view flag, std::string_view text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, lower(trim(text)));
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  return problem(fmt::format("{}: {} is not known", flag, quote(text)),
                 fmt::format("{}Choose from {}.", suggestion(text, choices), join(choices)));
}

void tell(std::string_view label, std::string_view colour, const Problem& problem) {
  auto text = os::shows_colour(os::Output::err) ? fmt::format("{}{}\x1b[0m", colour, label) : std::string(label);
  text += fmt::format(" {}\n", printable(problem.what));
  for (const auto line : std::views::split(problem.fix, '\n')) {
    text += fmt::format("  {}\n", printable({line.begin(), line.end()}));
  }
  os::write_output(os::Output::err, text);
}

// If a value that the error quotes has a lookalike character, names that character in the fix. Such a value looks
// right, and comes from copying a page that restyled the character.
Problem with_lookalike_named(Problem problem) {
  const auto pieces = split(problem.what, '"');
  for (std::size_t i = 1; i < pieces.size(); i += 2) {
    const auto found = find_lookalike(pieces[i]);
    if (!found) continue;
    problem.fix = fmt::format("That has {}, in the place of {}. Type it again instead of pasting it.\n{}",
                              found->name(), found->is_space() ? "a space" : found->meant, problem.fix);
    break;
  }
  return problem;
}

}  // namespace

Result<log::Level> parse_log_level(std::string_view origin, const std::string& text) {
  const auto index =
      choose(origin, lower(text) == "warn" ? "warning" : text, {log::kLevelNames.begin(), log::kLevelNames.end()});
  if (!index) return std::unexpected(index.error());
  return static_cast<log::Level>(*index);
}

Result<log::Options> parse_log_flags(const LogFlags& flags) {
  const auto level = parse_log_level("--log-level", flags.level);
  if (!level) return std::unexpected(level.error());
  const auto format = choose("--log-format", flags.format, {log::kFormatNames.begin(), log::kFormatNames.end()});
  if (!format) return std::unexpected(format.error());
  return log::Options{.level = *level, .json = *format == 1, .file = flags.file};
}

Exit fail(Exit code, const Problem& problem, const LogFlags& flags) {
  // Also log the error if the log is JSON, a file or the journal. If that log is on stderr, skip the plain message.
  const auto options = parse_log_flags(flags).value_or(log::Options{});
  os::tell_service_manager("STATUS=" + printable(one_line(problem)));
  if (log::enabled(log::Level::error) && (options.json || !options.file.empty() || os::stderr_is_journal())) {
    log::write(log::Level::error, one_line(problem));
    if (options.file.empty()) return code;
  }
  tell("error:", "\x1b[31m", code == Exit::bad_input ? with_lookalike_named(problem) : problem);
  return code;
}

void warn(const Problem& problem) {
  tell("warning:", "\x1b[33m", problem);
}

Exit print(std::string_view text) {
  if (os::write_output(os::Output::out, text)) return Exit::success;
  return fail(Exit::failure, {.what = "cannot write to stdout", .fix = "Check where the output is sent."});
}

std::string table_text(std::vector<Row> rows) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = row[i].empty() ? "-" : printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string age_text(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{}s", whole / 60, whole % 60);
  if (whole < 86400) return fmt::format("{}h{}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{}h", whole / 86400, whole / 3600 % 24);
}

}  // namespace towline::cli
