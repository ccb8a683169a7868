#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "proxy/base/bytes.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/base/ip.hpp"

// The encoding of the handover, as docs/handover.md specifies it. A record is a struct that lists its fields(). Fields
// are only ever added at the end: a reader skips those that it does not know, and keeps the defaults of missing ones.
namespace towline {

template <class T>
concept Record = requires(T& record) { T::fields(record); };

template <class T>
auto all_fields(T& record) {
  using Type = std::remove_const_t<T>;
  if constexpr (requires { Type::optional_fields(record); }) {
    return std::tuple_cat(Type::fields(record), Type::optional_fields(record));
  } else {
    return Type::fields(record);
  }
}

class RecordWriter {
 public:
  explicit RecordWriter(std::string& out) : out_(out) {}

  template <class T>
  void put(const T& value) {
    if constexpr (Record<T>) {
      const auto start = out_.size();
      put(Size{0});
      std::apply([&](const auto&... field) { (put(field), ...); }, all_fields(value));
      std::ranges::copy(big_endian(static_cast<Size>(out_.size() - start - sizeof(Size))), &out_[start]);
    } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
      out_ += static_cast<char>(value);
    } else if constexpr (std::is_same_v<T, double>) {
      put(std::bit_cast<std::uint64_t>(value));
    } else {
      out_.append(big_endian(static_cast<std::make_unsigned_t<T>>(value)).data(), sizeof(T));
    }
  }
  void put(const Duration& time) { put(static_cast<std::uint64_t>(time.count())); }
  void put(const std::string& bytes) {
    put(static_cast<Size>(bytes.size()));
    out_ += bytes;
  }
  void put(const IpAddress& address) {
    put(static_cast<Size>(address.bytes().size()));
    for (const auto byte : address.bytes()) put(byte);
    put(address.scope());
  }
  void put(const Endpoint& endpoint) {
    put(endpoint.address);
    put(endpoint.port);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T, std::size_t N>
  void put(const std::array<T, N>& items) {
    for (const auto& item : items) put(item);
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<Size>(items.size()));
    for (const auto& item : items) put(item);
  }

 private:
  using Size = std::uint32_t;

  template <std::unsigned_integral T>
  static std::array<char, sizeof(T)> big_endian(T value) {
    return std::bit_cast<std::array<char, sizeof(T)>>(std::endian::native == std::endian::big ? value
                                                                                              : std::byteswap(value));
  }

  std::string& out_;
};

class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : in_(bytes) {}

  // False if the input was cut short.
  [[nodiscard]] bool ok() const { return ok_ && in_.ok(); }

  template <class T>
  void get(T& value) {
    if constexpr (Record<T>) {
      RecordReader inner(in_.counted<Size>());
      std::apply([&](auto&... field) { ((inner.in_.rest().empty() ? void() : inner.get(field)), ...); },
                 all_fields(value));
      ok_ = ok_ && inner.ok();
    } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
      value = static_cast<T>(in_.number<std::uint8_t>());
    } else if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(in_.number<std::uint64_t>());
    } else {
      value = static_cast<T>(in_.number<std::make_unsigned_t<T>>());
    }
  }
  // The limit keeps sums of times from overflowing.
  void get(Duration& time) { time = Duration(std::min(in_.number<std::uint64_t>(), std::uint64_t{1} << 60U)); }
  void get(std::string& bytes) { bytes = in_.counted<Size>(); }
  void get(IpAddress& address) {
    std::array<std::uint8_t, 16> bytes{};
    const auto given = in_.counted<Size>().substr(0, bytes.size());
    std::ranges::copy(given, bytes.begin());
    address = IpAddress::from_bytes(std::span(bytes).first(given.size() == 4 ? 4 : 16), in_.number<std::uint32_t>());
  }
  void get(Endpoint& endpoint) {
    get(endpoint.address);
    get(endpoint.port);
  }
  template <class T>
  void get(std::optional<T>& value) {
    value.reset();
    if (in_.number<std::uint8_t>() != 0) get(value.emplace());
  }
  template <class T, std::size_t N>
  void get(std::array<T, N>& items) {
    for (auto& item : items) get(item);
  }
  template <class T>
  void get(std::vector<T>& items) {
    auto count = in_.number<Size>();
    items.reserve(std::min<std::size_t>(count, in_.rest().size() / sizeof(Size)));
    for (; count > 0 && ok(); --count) get(items.emplace_back());
  }

 private:
  using Size = std::uint32_t;

  ByteReader in_;
  bool ok_ = true;
};

}  // namespace towline
