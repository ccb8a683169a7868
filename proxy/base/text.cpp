#include "proxy/base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "proxy/base/encoding.hpp"
#include "proxy/base/token_text.hpp"

namespace towline {
namespace {

constexpr std::size_t kMaxQuote = 80;

// Counts a swap of two neighbours as one edit, since that is the commonest typing slip.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> before(b.size() + 1);
  std::vector<std::size_t> last(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  for (std::size_t j = 0; j <= b.size(); ++j) row[j] = j;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

bool is_control(std::string_view character) {
  const auto first = static_cast<unsigned char>(character[0]);
  return first < 0x20 || first == 0x7f || (first == 0xc2 && static_cast<unsigned char>(character[1]) < 0xa0);
}

}  // namespace

std::string_view trim(std::string_view text) {
  static constexpr std::array<std::string_view, 7> kSpaces{" ", "\t", "\r", "\n", "\u00a0", "\u200b", "\ufeff"};
  for (std::size_t size = std::string_view::npos; size != text.size();) {
    size = text.size();
    for (const auto space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const auto end = text.find(separator);
    pieces.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(std::span<const std::string> items, std::string_view separator) {
  // Not fmt::join, in which g++ 12 at -O3 finds an overflow that is not there.
  std::string result;
  for (const auto& item : items) {
    if (&item != items.data()) result += separator;
    result += item;
  }
  return result;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const auto length = utf8_length(text);
    const auto character = text.substr(0, std::max<std::size_t>(length, 1));
    if (length == 0 || is_control(character)) {
      for (const char byte : character) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else {
      result += character;
    }
    text.remove_prefix(character.size());
  }
  return result;
}

std::string quote(std::string_view text) {
  if (resembles_token(text)) return "(a token)";
  return fmt::format("\"{}{}\"", printable(text.substr(0, kMaxQuote)), text.size() > kMaxQuote ? "..." : "");
}

std::string shell_word(std::string_view text) {
  if (!text.empty() &&
      lower(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_./:=,+@") == std::string::npos)
    return std::string(text);
  return fmt::format("'{}'", replace_all(text, "'", R"('\'')"));
}

std::string one_line(const Problem& problem) {
  if (problem.fix.empty()) return problem.what;
  auto text = problem.what + ".";
  for (const auto line : split(problem.fix, '\n')) text += fmt::format(" {}", line);
  return text;
}

std::string suggestion(std::string_view word, std::span<const std::string> known) {
  const auto folded = lower(word.substr(0, kMaxQuote));
  const std::string* best = nullptr;
  std::size_t nearest = 2 + (folded.size() / 4);
  for (const auto& candidate : known) {
    const bool stem =
        folded.size() >= 4 && (candidate.starts_with(folded) || folded.starts_with(candidate)) && candidate.size() >= 4;
    const auto distance = stem ? 1 : edit_distance(folded, candidate);
    if (distance < nearest) {
      nearest = distance;
      best = &candidate;
    }
  }
  return best == nullptr ? std::string() : fmt::format("Did you mean \"{}\"? ", *best);
}

}  // namespace towline
