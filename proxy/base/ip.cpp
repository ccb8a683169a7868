#include "proxy/base/ip.hpp"

#include <fmt/core.h>
#include <uv.h>

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr unsigned kMappedBits = 96;

IpAddress v4(std::uint8_t a, std::uint8_t b) {
  return IpAddress::from_bytes(std::array<std::uint8_t, 4>{a, b});
}

IpAddress v6(std::uint8_t a, std::uint8_t b, std::uint8_t last = 0) {
  std::array<std::uint8_t, 16> bytes{a, b};
  bytes.back() = last;
  return IpAddress::from_bytes(bytes);
}

bool within(const IpAddress& address, const IpAddress& start, unsigned bits) {
  return CidrRange{.address = start, .bits = bits}.contains(address);
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  // libuv would silently stop at a NUL and drop a %zone, so refuse both.
  if (text.contains('\0') || text.contains('%')) return std::nullopt;
  const bool six = text.contains(':');
  std::array<std::uint8_t, 16> bytes{};
  if (uv_inet_pton(six ? AF_INET6 : AF_INET, std::string(text).c_str(), bytes.data()) != 0) return std::nullopt;
  return from_bytes(std::span(bytes).first(six ? 16 : 4));
}

IpAddress IpAddress::from_bytes(std::span<const std::uint8_t> bytes, std::uint32_t scope) {
  IpAddress result;
  std::ranges::copy(kMappedPrefix, result.bytes_.begin());
  std::ranges::copy_backward(bytes, result.bytes_.end());
  // Keep the scope only for a link-local address. On others it means nothing, and would make equal addresses differ.
  if (scope != 0 && result.is_link_local()) result.scope_ = scope;
  return result;
}

IpAddress IpAddress::loopback_v6() {
  return v6(0, 0, 1);
}

bool IpAddress::is_v4() const {
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes_.begin());
}

bool IpAddress::is_loopback() const {
  return within(*this, v4(127, 0), 8) || *this == loopback_v6();
}

bool IpAddress::is_link_local() const {
  return within(*this, v4(169, 254), 16) || within(*this, v6(0xfe, 0x80), 10);
}

bool IpAddress::is_private() const {
  return is_loopback() || within(*this, v4(10, 0), 8) || within(*this, v4(172, 16), 12) ||
         within(*this, v4(192, 168), 16) || within(*this, v4(100, 64), 10) || within(*this, v6(0xfc, 0), 7) ||
         is_link_local();
}

std::string IpAddress::text() const {
  std::array<char, 64> buffer{};
  uv_inet_ntop(is_v4() ? AF_INET : AF_INET6, bytes().data(), buffer.data(), buffer.size());
  return buffer.data();
}

std::optional<CidrRange> CidrRange::parse(std::string_view text) {
  const auto pieces = split(text, '/');
  const auto address = IpAddress::parse(pieces[0]);
  if (!address || pieces.size() > 2) return std::nullopt;
  const auto width = address->bytes().size() * 8;
  auto bits = pieces.size() == 2 ? parse_number(pieces[1]) : width;
  if (bits && pieces.size() == 2 && address->is_v4() && text.contains(':')) *bits -= kMappedBits;
  if (!bits || *bits > width) return std::nullopt;
  return CidrRange{.address = *address, .bits = static_cast<unsigned>(*bits)};
}

bool CidrRange::contains(const IpAddress& other) const {
  const auto ours = address.bytes();
  const auto theirs = other.bytes();
  const auto whole = bits / 8;
  if (ours.size() != theirs.size() || !std::ranges::equal(ours.first(whole), theirs.first(whole))) return false;
  return bits % 8 == 0 || static_cast<unsigned>(ours[whole] ^ theirs[whole]) >> (8 - (bits % 8)) == 0;
}

std::string host_and_port(std::string_view host, std::uint16_t port) {
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

}  // namespace towline
