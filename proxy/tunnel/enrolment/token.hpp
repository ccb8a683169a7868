#pragma once

#include "config/tunnel.hpp"
#include "tls/crypto.hpp"

namespace towline::tunnel {

// What an agent needs to join a gateway.
struct Token {
  // As people paste it: with line breaks, spaces or quotes, in any encoding. A problem never repeats the text.
  static Result<Token> parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  std::string name;
  config::HostPort address;
  tls::Digest fingerprint{};
  tls::Secret secret{};
};

}  // namespace towline::tunnel
