#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace towline {

// IPv4 is kept in its IPv6-mapped form, so ::ffff:10.0.0.1 and 10.0.0.1 are one value everywhere.
class IpAddress {
 public:
  static std::optional<IpAddress> parse(std::string_view text);
  // From 4 or 16 bytes in network order.
  static IpAddress from_bytes(std::span<const std::uint8_t> bytes, std::uint32_t scope = 0);
  static IpAddress any_v4() { return from_bytes(std::array<std::uint8_t, 4>{}); }
  static IpAddress any_v6() { return {}; }
  static IpAddress loopback_v4() { return from_bytes(std::array<std::uint8_t, 4>{127, 0, 0, 1}); }
  static IpAddress loopback_v6();

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return std::span(bytes_).last(is_v4() ? 4 : 16); }
  [[nodiscard]] std::uint32_t scope() const { return scope_; }
  [[nodiscard]] bool is_v4() const;
  [[nodiscard]] bool is_any() const { return *this == wildcard(); }
  // The wildcard address of the same family: 0.0.0.0 or ::.
  [[nodiscard]] IpAddress wildcard() const { return is_v4() ? any_v4() : any_v6(); }
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_link_local() const;
  // Loopback, link-local, RFC 1918, carrier-grade NAT and unique local addresses.
  [[nodiscard]] bool is_private() const;
  [[nodiscard]] std::string text() const;

  auto operator<=>(const IpAddress&) const = default;

 private:
  std::array<std::uint8_t, 16> bytes_{};
  std::uint32_t scope_ = 0;  // the interface of a link-local IPv6 address
};

struct CidrRange {
  // ADDRESS/BITS, or one address.
  static std::optional<CidrRange> parse(std::string_view text);

  [[nodiscard]] bool contains(const IpAddress& other) const;
  [[nodiscard]] std::string text() const { return address.text() + "/" + std::to_string(bits); }
  bool operator==(const CidrRange&) const = default;

  IpAddress address;
  unsigned bits = 0;
};

// HOST:PORT, with brackets around an IPv6 address.
std::string host_and_port(std::string_view host, std::uint16_t port);

struct Endpoint {
  [[nodiscard]] std::string text() const { return host_and_port(address.text(), port); }
  auto operator<=>(const Endpoint&) const = default;

  IpAddress address;
  std::uint16_t port = 0;
};

}  // namespace towline
