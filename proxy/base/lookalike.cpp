#include "proxy/base/lookalike.hpp"

#include <array>

namespace towline {
namespace {

constexpr auto kLookalikes = std::to_array<Lookalike>({
    {"\u00a0", "00A0", "a no-break space", " "},
    {"\u2002", "2002", "an en space", " "},
    {"\u2003", "2003", "an em space", " "},
    {"\u2007", "2007", "a figure space", " "},
    {"\u2009", "2009", "a thin space", " "},
    {"\u200b", "200B", "a zero-width space", " "},
    {"\u202f", "202F", "a narrow no-break space", " "},
    {"\u3000", "3000", "an ideographic space", " "},
    {"\u2010", "2010", "a typographic hyphen", "-"},
    {"\u2011", "2011", "a non-breaking hyphen", "-"},
    {"\u2012", "2012", "a figure dash", "-"},
    {"\u2013", "2013", "an en dash", "--"},
    {"\u2014", "2014", "an em dash", "--"},
    {"\u2212", "2212", "a minus sign", "-"},
    {"\u2018", "2018", "a curly quote", "'"},
    {"\u2019", "2019", "a curly quote", "'"},
    {"\u201c", "201C", "a curly quote", "\""},
    {"\u201d", "201D", "a curly quote", "\""},
    {"\uff1a", "FF1A", "a full-width colon", ":"},
});

}  // namespace

std::optional<Lookalike> lookalike_at(std::string_view text) {
  for (const auto& each : kLookalikes) {
    if (text.starts_with(each.character)) return each;
  }
  return std::nullopt;
}

std::optional<Lookalike> find_lookalike(std::string_view text) {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (const auto found = lookalike_at(text)) return found;
  }
  return std::nullopt;
}

}  // namespace towline
