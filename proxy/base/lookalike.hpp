#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace towline {

// A character that web pages and word processors put in the place of an ASCII one.
struct Lookalike {
  // Such as "U+2013, an en dash".
  [[nodiscard]] std::string name() const { return std::string("U+").append(code).append(", ").append(description); }
  [[nodiscard]] bool is_space() const { return meant == " "; }

  std::string_view character;  // in UTF-8
  std::string_view code;
  std::string_view description;
  std::string_view meant;
};

// The lookalike that `text` starts with, if any.
std::optional<Lookalike> lookalike_at(std::string_view text);
// The first lookalike in `text`, if any.
std::optional<Lookalike> find_lookalike(std::string_view text);

}  // namespace towline
