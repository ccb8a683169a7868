#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

// YAML, and so JSON, as a tree that knows where each value stands in the text.
namespace towline::yaml {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  enum class Kind : std::uint8_t { null, scalar, sequence, mapping, alias };
  enum class Style : std::uint8_t { plain, single_quoted, double_quoted, block, flow };

  // These see through aliases and merges. What is missing, or of another kind, reads as null or empty.
  const Node& operator[](std::string_view key) const;
  [[nodiscard]] std::vector<const Node*> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] const Node& resolved() const { return kind == Kind::alias ? *children.front() : *this; }
  [[nodiscard]] bool is_true() const;

  Kind kind = Kind::null;
  Style style = Style::plain;
  bool decorated = false;         // it has an anchor or a tag
  std::string text;               // of a scalar
  std::vector<NodePtr> children;  // items; keys and values in turn; or what an alias stands for
  std::size_t begin = 0;          // in bytes
  std::size_t end = 0;            // past its last character
  std::size_t column = 0;
};

// The documents of a text, which may have byte order marks, any line ends, Latin-1 and ${VARIABLES}. An error starts
// with `file`, and repeats none of the text, which may hold secrets.
Result<std::vector<NodePtr>> parse(std::string_view text, const std::string& file);

}  // namespace towline::yaml
