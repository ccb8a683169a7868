#include <cstdlib>

#include "proxy/tunnel/enrolment/token.hpp"

namespace {

void check(std::string_view text) {
  using towline::tunnel::Token;
  const auto token = Token::parse(text);
  if (token && Token::parse(token->text()).value_or(Token{}).text() != token->text()) std::abort();
}

}  // namespace

// As text, and as the bytes of a token with the right checksum, which no fuzzer would find.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  check(bytes);
  const auto payload = bytes + std::string(48, 'k');
  check("tl1_" + towline::tls::to_base64(payload + std::string(towline::tls::sha256(payload).data(), 4)));
  return 0;
}
