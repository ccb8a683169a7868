#pragma once

#include <string>

#include "proxy/base/problem.hpp"

namespace towline::cluster {

struct Respaced {
  std::string text;
  std::size_t first_line = 0;  // that has changed; 0 if none has
};

// YAML that was copied from a web page can have other spaces than U+0020 between its tokens, and no program reads
// that as it looks. This replaces no-break spaces there, and refuses other kinds, whose width is anybody's guess.
// Values and comments stay as they are.
Result<Respaced> with_plain_spaces(const std::string& text, const std::string& file);

}  // namespace towline::cluster
