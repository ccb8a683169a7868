#pragma once

#include <string>

#include "proxy/base/problem.hpp"

namespace towline::cluster {

struct Respaced {
  std::string text;
  std::size_t first_line = 0;  // the first line that changed; 0 if none did
};

// Replaces no-break spaces between YAML's tokens by U+0020, and refuses other Unicode spaces there, whose width is
// unknown. YAML that was copied from a web page can have them, and parsers do not count them as spaces. Values and
// comments stay as they are.
Result<Respaced> with_plain_spaces(const std::string& text, const std::string& file);

}  // namespace towline::cluster
