#pragma once

#include <iosfwd>
#include <string>

#include "proxy/base/problem.hpp"

// All of these refuse more than 1 MiB, and what is not text.
namespace towline {

// The bytes as they are. `name` is for errors.
Result<std::string> read_text_bytes(std::istream& input, const std::string& name);
Result<std::string> read_text_bytes(const std::string& path);

// Decoded by decode_text().
Result<std::string> read_text_file(const std::string& path);

}  // namespace towline
