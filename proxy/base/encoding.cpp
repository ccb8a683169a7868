#include "proxy/base/encoding.hpp"

#include <utf8.h>

#include <algorithm>
#include <bit>

#include "proxy/base/bytes.hpp"
#include "proxy/base/text.hpp"

namespace towline {
namespace {

// Converts UTF-16 to UTF-8. An unpaired surrogate or odd byte becomes U+FFFD first, since the library would throw.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (ByteReader reader(bytes); reader.rest().size() >= 2;) {
    const auto unit = reader.number<std::uint16_t>();
    units += static_cast<char16_t>(big_endian ? unit : std::byteswap(unit));
  }
  if (bytes.size() % 2 != 0) units += u'\ufffd';
  const auto is_lead = [&](std::size_t at) { return (units[at] & 0xfc00U) == 0xd800; };
  const auto is_trail = [&](std::size_t at) { return (units[at] & 0xfc00U) == 0xdc00; };
  for (std::size_t at = 0; at < units.size(); ++at) {
    if (is_lead(at) && is_trail(at + 1)) {
      ++at;
    } else if (is_lead(at) || is_trail(at)) {
      units[at] = u'\ufffd';
    }
  }
  return utf8::utf16to8(units);
}

std::string from_utf8_or_latin1(std::string_view bytes) {
  std::string out;
  for (auto bad = utf8::find_invalid(bytes); bad != std::string_view::npos; bad = utf8::find_invalid(bytes)) {
    out += bytes.substr(0, bad);
    utf8::append(static_cast<unsigned char>(bytes[bad]), std::back_inserter(out));
    bytes.remove_prefix(bad + 1);
  }
  return out.append(bytes);
}

SavedText::Encoding encoding_of(std::string_view raw) {
  using enum SavedText::Encoding;
  if (raw.starts_with("\xff\xfe")) return utf16_little;
  if (raw.starts_with("\xfe\xff")) return utf16_big;
  // With no byte order mark, detect UTF-16 by the zero byte of a leading ASCII character.
  const auto zero = raw.find('\0');
  if (zero >= 2 || raw.size() % 2 != 0) return bytes;
  return zero == 0 ? utf16_big : utf16_little;
}

}  // namespace

std::size_t utf8_length(std::string_view text) {
  for (std::size_t length = 1; length <= std::min<std::size_t>(text.size(), 4); ++length) {
    if (utf8::is_valid(text.substr(0, length))) return length;
  }
  return 0;
}

SavedText SavedText::open(std::string_view bytes) {
  const auto encoding = encoding_of(bytes);
  if (encoding == Encoding::bytes) return {.text = std::string(bytes)};
  return {.text = from_utf16(bytes, encoding == Encoding::utf16_big), .encoding = encoding};
}

std::string SavedText::save() const {
  if (encoding == Encoding::bytes) return text;
  std::string out;
  for (const std::uint16_t unit : utf8::utf8to16(utf8::replace_invalid(text)))
    append_number(out, encoding == Encoding::utf16_big ? unit : std::byteswap(unit));
  return out;
}

std::string decode_text(std::string_view bytes) {
  static constexpr std::string_view kMark = "\ufeff";
  auto text = replace_all(from_utf8_or_latin1(SavedText::open(bytes).text), "\u00a0", " ");
  text = replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
  std::string out;
  for (std::string_view rest = text; !rest.empty();) {
    // Files joined with `cat` or `type` have a byte order mark at the start of each part.
    const bool mark = rest.starts_with(kMark) && (out.empty() || out.back() == '\n');
    if (!mark) out += rest.front();
    rest.remove_prefix(mark ? kMark.size() : 1);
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
