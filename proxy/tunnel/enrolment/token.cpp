#include "proxy/tunnel/enrolment/token.hpp"

#include <algorithm>

#include "proxy/base/bytes.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/token_text.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kMaxText = 4096;
constexpr std::size_t kCheckSize = 4;
constexpr const char* kCopyAgain = "Copy all that `towline invite` printed on the gateway, or make a new token there.";

// The token's checksum. It detects copying mistakes, not forgery.
std::string check_of(std::string_view bytes) {
  return {tls::sha256(bytes).data(), kCheckSize};
}

// Whether `c` is something that pasting adds: quotes (also curly), line breaks, continuation marks or invisible spaces.
bool is_wrapping(char c) {
  return static_cast<unsigned char>(c) > '~' || c <= ' ' || std::string_view(R"("'`\^)").contains(c);
}

void append_text(std::string& out, const std::string& text) {
  append_number(out, static_cast<std::uint16_t>(text.size()));
  out += text;
}

}  // namespace

std::string Token::text() const {
  std::string bytes;
  append_text(bytes, name);
  append_text(bytes, address.text());
  bytes.append(tls::view(fingerprint)).append(tls::view(secret));
  auto digits = tls::to_base64(bytes + check_of(bytes));
  std::erase(digits, '=');
  std::ranges::replace(digits, '+', '-');
  std::ranges::replace(digits, '/', '_');
  return std::string(kTokenPrefix) + digits;
}

Result<Token> Token::parse(std::string_view text) {
  if (text.size() > kMaxText) return problem("this is too long to be a token", kCopyAgain);
  auto digits = decode_text(text);
  std::erase_if(digits, is_wrapping);
  if (digits.empty()) return problem("the token is empty", kCopyAgain);
  if (!digits.starts_with(kTokenPrefix)) return problem("this is not a token, which starts with tl1_", kCopyAgain);
  digits.erase(0, kTokenPrefix.size());
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  const auto bytes = tls::from_base64(digits).value_or("");

  ByteReader reader(bytes);
  Token token;
  const auto name = config::parse_agent_name(reader.counted<std::uint16_t>());
  const auto address = config::parse_gateway_address(reader.counted<std::uint16_t>());
  reader.fill(token.fingerprint);
  reader.fill(token.secret);
  const auto checked = std::string_view(bytes).substr(0, bytes.size() - reader.rest().size());
  if (!reader.ok() || reader.rest() != check_of(checked) || !name || !address) {
    return problem("the token is cut off or mistyped", kCopyAgain);
  }
  token.name = *name;
  token.address = *address;
  return token;
}

}  // namespace towline::tunnel
