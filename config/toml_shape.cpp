#include "config/toml_shape.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace towline::config {
namespace {

constexpr int kMaxDepth = 16;
constexpr int kMaxDots = 4096;

// The index of the last character of the string or comment that starts at `start`.
std::size_t skip(std::string_view text, std::size_t start) {
  const char mark = text[start];
  if (mark == '#') return std::min(text.find('\n', start), text.size()) - 1;
  const std::string triple(3, mark);
  const bool multi_line = text.substr(start).starts_with(triple);
  for (auto at = start + (multi_line ? 3 : 1); at < text.size(); ++at) {
    if (mark == '"' && text[at] == '\\') {
      ++at;
    } else if (multi_line && text.substr(at).starts_with(triple)) {
      return std::min(text.find_first_not_of(mark, at), text.size()) - 1;
    } else if (!multi_line && (text[at] == mark || text[at] == '\n')) {
      return at;
    }
  }
  return text.size();
}

}  // namespace

Result<void> check_toml_shape(std::string_view text) {
  int brackets = 0;
  int key_dots = 0;
  int all_dots = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '#' || c == '"' || c == '\'') at = skip(text, at);
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') --brackets;
    if (c == '\n' || c == ',' || c == '=') key_dots = 0;
    if (c == '.') {
      ++key_dots;
      ++all_dots;
    }
    if (brackets > kMaxDepth || key_dots > kMaxDepth || all_dots > kMaxDots) {
      return problem(fmt::format("{}: the file is nested too deeply", 1 + std::ranges::count(text.substr(0, at), '\n')),
                     "It needs only [[route]] tables, plain keys and flat lists. Check that this is the right file.");
    }
  }
  return {};
}

}  // namespace towline::config
