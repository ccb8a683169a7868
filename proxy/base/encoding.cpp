#include "proxy/base/encoding.hpp"

#include <algorithm>

namespace towline {
namespace {

std::uint32_t byte_at(std::string_view text, std::size_t index) {
  return static_cast<unsigned char>(text[index]);
}

void append_utf8(std::string& out, std::uint32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  unsigned tail = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  out += static_cast<char>((0xff80U >> tail) | (code >> (6 * tail)));
  while (tail-- > 0) out += static_cast<char>(0x80U | ((code >> (6 * tail)) & 0x3fU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    return (byte_at(bytes, at + (big_endian ? 0 : 1)) << 8U) | byte_at(bytes, at + (big_endian ? 1 : 0));
  };
  std::string out;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    auto code = unit(at);
    if ((code & 0xfc00U) == 0xd800 && at + 3 < bytes.size() && (unit(at + 2) & 0xfc00U) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ffU) << 10U) + (unit(at) & 0x3ffU);
    }
    append_utf8(out, (code & 0xfffff800U) == 0xd800 ? 0xfffd : code);
  }
  if (bytes.size() % 2 != 0) append_utf8(out, 0xfffd);
  return out;
}

std::string from_utf8_or_latin1(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const auto length = utf8_length(bytes);
    if (length == 0) append_utf8(out, byte_at(bytes, 0));
    out += bytes.substr(0, length);
    bytes.remove_prefix(length == 0 ? 1 : length);
  }
  return out;
}

// Of one whole UTF-8 character.
std::uint32_t code_of(std::string_view character) {
  auto code = byte_at(character, 0) & (character.size() == 1 ? 0x7fU : 0x7fU >> character.size());
  for (std::size_t i = 1; i < character.size(); ++i) code = (code << 6U) | (byte_at(character, i) & 0x3fU);
  return code;
}

SavedText::Encoding encoding_of(std::string_view raw) {
  using enum SavedText::Encoding;
  if (raw.starts_with("\xff\xfe")) return utf16_little;
  if (raw.starts_with("\xfe\xff")) return utf16_big;
  // Without a mark, UTF-16 shows in the zero half of its ASCII characters.
  const auto zero = raw.find('\0');
  if (zero >= 2 || raw.size() % 2 != 0) return bytes;
  return zero == 0 ? utf16_big : utf16_little;
}

}  // namespace

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = byte_at(text, 0);
  if (first < 0x80) return 1;
  const std::size_t length = 2U + (first >= 0xe0 ? 1U : 0U) + (first >= 0xf0 ? 1U : 0U);
  if (first < 0xc2 || first > 0xf4 || text.size() < length) return 0;
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte_at(text, i) & 0xc0U) != 0x80) return 0;
  }
  const auto code = code_of(text.substr(0, length));
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

SavedText SavedText::open(std::string_view bytes) {
  const auto encoding = encoding_of(bytes);
  if (encoding == Encoding::bytes) return {.text = std::string(bytes)};
  return {.text = from_utf16(bytes, encoding == Encoding::utf16_big), .encoding = encoding};
}

std::string SavedText::save() const {
  if (encoding == Encoding::bytes) return text;
  std::string out;
  const auto append_unit = [&](std::uint32_t unit) {
    out += static_cast<char>(encoding == Encoding::utf16_big ? unit >> 8U : unit);
    out += static_cast<char>(encoding == Encoding::utf16_big ? unit : unit >> 8U);
  };
  for (std::string_view rest = text; !rest.empty();) {
    const auto character = rest.substr(0, std::max<std::size_t>(utf8_length(rest), 1));
    const auto code = code_of(character);
    if (code >= 0x10000) append_unit(0xd800 + ((code - 0x10000) >> 10U));
    append_unit(code >= 0x10000 ? 0xdc00 + (code & 0x3ffU) : code);
    rest.remove_prefix(character.size());
  }
  return out;
}

std::string decode_text(std::string_view bytes) {
  static constexpr std::string_view kMark = "\ufeff";
  static constexpr std::string_view kNoBreakSpace = "\u00a0";
  const auto decoded = from_utf8_or_latin1(SavedText::open(bytes).text);
  std::string_view rest = decoded;
  std::string out;
  out.reserve(rest.size());
  while (!rest.empty()) {
    // Files joined with `cat` or `type` have a mark at the start of each part.
    if (rest.starts_with(kMark) && (out.empty() || out.back() == '\n')) {
      rest.remove_prefix(kMark.size());
      continue;
    }
    if (rest.starts_with(kNoBreakSpace)) {
      out += ' ';
      rest.remove_prefix(kNoBreakSpace.size());
      continue;
    }
    if (!rest.starts_with("\r\n")) out += rest.front() == '\r' ? '\n' : rest.front();
    rest.remove_prefix(1);
  }
  return out;
}

std::filesystem::path to_path(std::string_view utf8) {
  return std::u8string(utf8.begin(), utf8.end());
}

std::string path_text(const std::filesystem::path& path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace towline
