#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// OpenSSL's primitives, as values.
namespace towline::tls {

using Secret = std::array<char, 16>;
using Digest = std::array<char, 32>;

template <std::size_t N>
std::string_view view(const std::array<char, N>& bytes) {
  return {bytes.data(), N};
}

Secret random_secret();
Digest sha256(std::string_view bytes);
// Only where it is prescribed: the WebSocket handshake, and the SID of a Windows service.
std::string sha1(std::string_view bytes);
// In a time that does not tell where they differ.
bool constant_time_equal(std::string_view a, std::string_view b);

std::string to_hex(std::string_view bytes);
std::string to_base64(std::string_view bytes);
// Padding may be left out.
std::optional<std::string> from_base64(std::string text);

}  // namespace towline::tls
