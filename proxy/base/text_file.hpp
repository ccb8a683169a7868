#pragma once

#include <cerrno>
#include <iosfwd>
#include <string>

#include "proxy/base/problem.hpp"

// These functions refuse input that is larger than 1 MiB or is not text.
namespace towline {

// What to report if a file cannot be opened or read. `code` is a value of errno.
Problem cannot_read(const std::string& name, int code = errno);

// Returns the bytes without decoding them. Errors call the input `name`.
Result<std::string> read_text_bytes(std::istream& input, const std::string& name);
Result<std::string> read_text_bytes(const std::string& path);

// Returns the file's text, converted to UTF-8 by decode_text().
Result<std::string> read_text_file(const std::string& path);

}  // namespace towline
