#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

namespace towline {

// Strips white space from both ends, including the no-break and zero-width spaces in text copied from a web page.
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> items, std::string_view separator = ", ");

// Joins the text() of each item with commas.
template <class Items>
std::string list_text(const Items& items) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const auto& item : items) parts.push_back(item.text());
  return join(parts);
}

// Parses decimal digits. Returns nothing for a sign, a space or an overflow.
std::optional<std::uint64_t> parse_number(std::string_view text);

// Escapes control characters and invalid UTF-8 as \xNN, so that the text cannot forge a line or control a terminal.
std::string printable(std::string_view text);

// Quotes a value for an error message, escaped and truncated if long. What resembles a token becomes "(a token)".
std::string quote(std::string_view text);

// Quotes `text`, if needed, so that a POSIX shell reads it as one word.
std::string shell_word(std::string_view text);

// A problem's cause and fix on one line, for a log.
std::string one_line(const Problem& problem);

// `Did you mean "x"? ` when `word` is a likely misspelling of one of `known`, otherwise nothing.
std::string suggestion(std::string_view word, std::span<const std::string> known);

}  // namespace towline
