#pragma once

#include <expected>
#include <string>
#include <variant>
#include <vector>

#include "proxy/base/yaml.hpp"

namespace towline::cluster {

// Keys, and positions in lists.
using Step = std::variant<std::string, std::size_t>;
using Path = std::vector<Step>;

Path operator/(Path path, Step step);
// Through aliases and merges; null when it is missing.
const yaml::Node& node_at(const yaml::Node& root, const Path& path);

// One string to put in a document. Keys that are missing are made.
struct Edit {
  enum class Kind : std::uint8_t {
    set,
    append,
    prepend,
    wrap,  // makes a list of a single value, which `value` repeats
  };

  // As an instruction to a person.
  [[nodiscard]] std::string text() const;

  Kind kind = Kind::set;
  std::size_t document = 0;
  Path path;
  std::string value;        // it may have several lines
  std::string description;  // for people, where the value would not do
};

// `text` with the edit made and all else as it was, which has been checked by parsing it again. Otherwise, why not.
std::expected<std::string, std::string> apply_edit(const std::string& text, const Edit& edit);

}  // namespace towline::cluster
