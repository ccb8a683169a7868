#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace towline::config {

// The length of the UTF-8 character that starts `text`, or 0 when it is not valid.
std::size_t utf8_length(std::string_view text);

// Text as editors and shells save it (UTF-8, UTF-16 or Latin-1; any byte order mark; any line ends),
// as UTF-8 with LF line ends. No-break spaces, which come with text copied from a web page, become spaces.
std::string decode_text(std::string_view bytes);

// Strings are UTF-8 throughout; Windows would read a plain one in its ANSI code page.
std::filesystem::path to_path(std::string_view utf8);
std::string path_text(const std::filesystem::path& path);

}  // namespace towline::config
