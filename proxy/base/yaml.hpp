#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

// A YAML (or JSON) parse tree that records the position of each value in the text.
namespace towline::yaml {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  enum class Kind : std::uint8_t { null, scalar, sequence, mapping, alias };
  enum class Style : std::uint8_t { plain, single_quoted, double_quoted, block, flow };

  // These accessors follow aliases and merge keys. A missing node, or one of another kind, reads as null or empty.
  const Node& operator[](std::string_view key) const;
  [[nodiscard]] std::vector<const Node*> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] const Node& resolved() const { return kind == Kind::alias ? *children.front() : *this; }
  [[nodiscard]] bool is_true() const;

  Kind kind = Kind::null;
  Style style = Style::plain;
  bool decorated = false;         // has an anchor or a tag
  std::string text;               // a scalar's value
  std::vector<NodePtr> children;  // a sequence's items, a mapping's alternating keys and values, or an alias's target
  std::size_t begin = 0;          // byte offset of the first character
  std::size_t end = 0;            // byte offset just past the last character
  std::size_t column = 0;
};

// Parses every document in `text`, which may have byte order marks, any line ends, Latin-1 and ${VARIABLES}. An error
// starts with `file` and never quotes the text, which may hold secrets.
Result<std::vector<NodePtr>> parse(std::string_view text, const std::string& file);

}  // namespace towline::yaml
