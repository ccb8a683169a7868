#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/encoding.hpp"
#include "proxy/base/lookalike.hpp"
#include "proxy/cluster/rewrite/yaml_edit.hpp"

namespace towline::cluster {
namespace {

constexpr std::string_view kNoBreakSpace = "\u00a0";
constexpr std::string_view kLatin1NoBreakSpace = "\xa0";

void mark_scalars(const yaml::Node& node, std::vector<bool>& in_scalar) {
  if (node.kind == yaml::Node::Kind::scalar)
    std::fill(in_scalar.begin() + static_cast<std::ptrdiff_t>(node.begin),
              in_scalar.begin() + static_cast<std::ptrdiff_t>(node.end), true);
  if (node.kind == yaml::Node::Kind::alias) return;
  for (const auto& child : node.children) mark_scalars(*child, in_scalar);
}

bool ends_with_indicator(std::string_view text) {
  return text.ends_with(':') || text.ends_with('-');
}

bool is_no_break_space(std::string_view character) {
  return character == kNoBreakSpace || character == kLatin1NoBreakSpace;
}

}  // namespace

Result<Respaced> with_plain_spaces(const std::string& text, const std::string& file) {
  // yaml::parse takes a no-break space for a space, and so shows where the values are meant to be.
  std::vector<bool> in_scalar(text.size());
  for (const auto& root : yaml::parse(text, file).value_or(std::vector<yaml::NodePtr>()))
    mark_scalars(*root, in_scalar);
  Respaced result;
  std::size_t line = 1;
  bool in_indentation = true;
  bool in_comment = false;
  for (std::size_t at = 0; at < text.size();) {
    const auto rest = std::string_view(text).substr(at);
    auto character = rest.substr(0, std::max<std::size_t>(utf8_length(rest), 1));
    const bool between_tokens = in_indentation || (!in_scalar[at] && !in_comment);
    const bool after_indicator = !in_comment && ends_with_indicator(result.text);
    in_comment = character != "\n" && (in_comment || (character == "#" && !in_scalar[at]));
    at += character.size();
    if (is_no_break_space(character)) {
      if (between_tokens) character = " ";
      if (between_tokens && result.first_line == 0) result.first_line = line;
    } else if (const auto odd = lookalike_at(character);
               odd && odd->is_space() && (in_indentation || after_indicator)) {
      return problem(fmt::format("{}:{}: this has {}, which YAML does not count as a space", file, line, odd->name()),
                     "Replace each one by ordinary spaces.");
    }
    in_indentation = character == "\n" || (in_indentation && character == " ");
    if (character == "\n") ++line;
    result.text += character;
  }
  return result;
}

}  // namespace towline::cluster
