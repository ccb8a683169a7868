#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace towline {

// The length of the UTF-8 character that starts `text`, or 0 when it is not valid.
std::size_t utf8_length(std::string_view text);

// Text as editors and shells save it (UTF-8, UTF-16 or Latin-1; any byte order mark; any line ends),
// as UTF-8 with LF line ends. No-break spaces, which come with text copied from a web page, become spaces.
std::string decode_text(std::string_view bytes);

// A file that is to be edited and saved again, so that its marks, line ends and stray bytes must stay.
struct SavedText {
  enum class Encoding : std::uint8_t { bytes, utf16_little, utf16_big };

  static SavedText open(std::string_view bytes);
  [[nodiscard]] std::string save() const;

  std::string text;  // UTF-16 has become UTF-8
  Encoding encoding = Encoding::bytes;
};

// Strings are UTF-8 throughout; Windows would read a plain one in its ANSI code page.
std::filesystem::path to_path(std::string_view utf8);
std::string path_text(const std::filesystem::path& path);

}  // namespace towline
