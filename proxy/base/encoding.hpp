#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace towline {

// The length of the UTF-8 character that starts `text`, or 0 when it is not valid.
std::size_t utf8_length(std::string_view text);

// Converts text as editors and shells save it (UTF-8, UTF-16 or Latin-1; any byte order mark; any line ends) to UTF-8
// with LF line ends. No-break spaces, which come with text copied from a web page, become spaces.
std::string decode_text(std::string_view bytes);

// The text of a file that will be edited and saved again. Keeps its byte order marks, line ends and invalid bytes.
struct SavedText {
  enum class Encoding : std::uint8_t { bytes, utf16_little, utf16_big };

  static SavedText open(std::string_view bytes);
  [[nodiscard]] std::string save() const;

  std::string text;  // converted to UTF-8 if the file is UTF-16
  Encoding encoding = Encoding::bytes;
};

// Convert between paths and UTF-8 strings. Windows would read a plain string in its ANSI code page.
std::filesystem::path to_path(std::string_view utf8);
std::string path_text(const std::filesystem::path& path);

}  // namespace towline
