#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

namespace towline {

// Also drops the no-break and zero-width spaces that come along when text is copied from a web page.
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);

// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> items, std::string_view separator = ", ");

// The text() of each item, between commas.
template <class Items>
std::string list_text(const Items& items) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const auto& item : items) parts.push_back(item.text());
  return join(parts);
}

// Decimal digits only; nothing for a sign, a space or an overflow.
std::optional<std::uint64_t> parse_number(std::string_view text);

// Control characters and invalid UTF-8 become \xNN, so that the text cannot forge a line or drive a terminal.
std::string printable(std::string_view text);

// A value for an error message: printable, in quotes, cut short when long, and never a token.
std::string quote(std::string_view text);

// Quoted, where it needs to be, as one word for a POSIX shell.
std::string shell_word(std::string_view text);

// The cause and the fix, for a log.
std::string one_line(const Problem& problem);

// `Did you mean "x"? ` when `word` is a likely misspelling of one of `known`, otherwise nothing.
std::string suggestion(std::string_view word, std::span<const std::string> known);

}  // namespace towline
