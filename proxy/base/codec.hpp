#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "proxy/base/bytes.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/base/ip.hpp"

// The encoding of the tunnel's frames and of the handover's records, as docs/internals/protocol.md and
// docs/internals/handover.md specify them. A record is a struct that lists its fields() in order. Fields are only ever
// added at the end, and a reader skips those that it does not know.
namespace towline::codec {

// Counts have 16 bits, and an address is text. A record has no length, and may lack only its optional_fields().
struct FrameFormat {
  using Count = std::uint16_t;
};

// Counts have 32 bits, and an address is binary. A record starts with its length, and may end after any field.
struct RecordFormat {
  using Count = std::uint32_t;
};

// Bytes that are not copied into the encoding, nor out of it. What has been decoded has at most one part.
struct Payload {
  [[nodiscard]] std::span<const char> decoded() const { return parts.empty() ? std::span<const char>() : parts[0]; }

  std::vector<std::span<const char>> parts;
};

// Specialise this to give the fields() of a struct that does not list them itself.
template <class T>
struct Layout : T {};

template <class T>
concept Record = std::is_aggregate_v<T> && std::is_class_v<T> && requires(T& record) { Layout<T>::fields(record); };

template <class T>
auto optional_fields(T& record) {
  if constexpr (requires { std::remove_const_t<T>::optional_fields(record); }) {
    return std::remove_const_t<T>::optional_fields(record);
  } else {
    return std::tie();
  }
}

template <class T, class... Fields>
constexpr bool lists_every_member(std::type_identity<std::tuple<Fields...>> /*fields*/) {
  return requires(Fields... fields) { T{fields...}; } && !requires(Fields... fields) { T{fields..., {}}; };
}

template <class T>
auto all_fields(T& record) {
  using Type = std::remove_const_t<T>;
  auto fields = std::tuple_cat(Layout<Type>::fields(record), optional_fields(record));
  static_assert(lists_every_member<Type>(std::type_identity<decltype(fields)>()),
                "fields() must list every member of the record, in order");
  return fields;
}

template <class Format>
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  // The whole encoding in order: pieces of `out`, with the parts of each Payload between them.
  [[nodiscard]] std::vector<std::span<const char>> parts() const {
    std::vector<std::span<const char>> all;
    std::size_t done = 0;
    for (const auto& [offset, part] : payload_) {
      if (offset > done) all.emplace_back(std::span(out_).subspan(done, offset - done));
      all.push_back(part);
      done = offset;
    }
    all.emplace_back(std::span(out_).subspan(done));
    return all;
  }

  // Writes what `body` writes, after its length.
  template <class Body>
  void put_with_length(const Body& body) {
    const auto start = out_.size();
    put(std::uint32_t{0});
    const auto before = out_.size() + payload_size_;
    body();
    std::ranges::copy(big_endian(static_cast<std::uint32_t>(out_.size() + payload_size_ - before)), &out_[start]);
  }

  template <Record T>
  void put(const T& record) {
    const auto body = [&] { std::apply([&](const auto&... field) { (put(field), ...); }, all_fields(record)); };
    kRecords ? put_with_length(body) : body();
  }
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void put(T value) {
    if constexpr (sizeof(T) == 1) {
      out_ += static_cast<char>(value);
    } else {
      out_.append(big_endian(value).data(), sizeof(T));
    }
  }
  void put(double value) { put(std::bit_cast<std::uint64_t>(value)); }
  void put(Duration time) { put(static_cast<std::uint64_t>(time.count())); }
  void put(std::string_view bytes) {
    put(static_cast<Count>(bytes.size()));
    out_ += bytes;
  }
  void put(const Payload& payload) {
    const auto before = payload_size_;
    for (const auto part : payload.parts) payload_size_ += part.size();
    put(static_cast<Count>(payload_size_ - before));
    for (const auto part : payload.parts) payload_.emplace_back(out_.size(), part);
  }
  void put(const IpAddress& address) {
    if constexpr (kRecords) {
      put(std::string_view(reinterpret_cast<const char*>(address.bytes().data()), address.bytes().size()));
      put(address.scope());
    } else {
      put(address.text());
    }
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
    put(static_cast<Count>(items.size()));
    for (const auto& item : items) put(item);
  }

 private:
  using Count = Format::Count;
  static constexpr bool kRecords = std::is_same_v<Format, RecordFormat>;

  std::string& out_;
  std::vector<std::pair<std::size_t, std::span<const char>>> payload_;  // each part, after its offset in `out_`
  std::size_t payload_size_ = 0;
};

template <class Format>
class Reader {
 public:
  explicit Reader(std::string_view bytes) : in_(bytes) {}

  // False if the input was cut short.
  [[nodiscard]] bool ok() const { return ok_ && in_.ok(); }

  template <Record T>
  void get(T& record) {
    if constexpr (kRecords) {
      Reader inner(in_.counted<Count>());
      inner.get_if_there(all_fields(record));
      ok_ = ok_ && inner.ok();
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, T::fields(record));
      get_if_there(optional_fields(record));
    }
  }
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void get(T& value) {
    value = static_cast<T>(in_.number<std::conditional_t<sizeof(T) == 1, std::uint8_t, T>>());
  }
  void get(double& value) { value = std::bit_cast<double>(in_.number<std::uint64_t>()); }
  // The limit keeps sums of times from overflowing.
  void get(Duration& time) { time = Duration(std::min(in_.number<std::uint64_t>(), std::uint64_t{1} << 60U)); }
  void get(std::string& bytes) { bytes = in_.counted<Count>(); }
  void get(std::string_view& bytes) { bytes = in_.counted<Count>(); }
  void get(Payload& payload) {
    if (const auto bytes = in_.counted<Count>(); !bytes.empty()) payload.parts = {bytes};
  }
  void get(IpAddress& address) {
    const auto given = in_.counted<Count>();
    if constexpr (kRecords) {
      std::array<std::uint8_t, 16> bytes{};
      std::ranges::copy(given.substr(0, bytes.size()), bytes.begin());
      address = IpAddress::from_bytes(std::span(bytes).first(given.size() == 4 ? 4 : 16), in_.number<std::uint32_t>());
    } else {
      address = IpAddress::parse(given).value_or(IpAddress::any_v6());
    }
  }
  void get(Endpoint& endpoint) {
    get(endpoint.address);
    get(endpoint.port);
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (in_.number<std::uint8_t>() != 0) get(value.emplace());
  }
  template <class T, std::size_t N>
  void get(std::array<T, N>& items) {
    for (auto& item : items) get(item);
  }
  template <class T>
  void get(std::vector<T>& items) {
    auto count = in_.number<Count>();
    items.reserve(std::min<std::size_t>(count, in_.rest().size() / sizeof(Count)));
    for (; count > 0 && ok(); --count) get(items.emplace_back());
  }

 private:
  using Count = Format::Count;
  static constexpr bool kRecords = std::is_same_v<Format, RecordFormat>;

  // Fields past the end of the input keep their defaults.
  template <class Fields>
  void get_if_there(Fields fields) {
    std::apply([&](auto&... field) { ((in_.rest().empty() ? void() : get(field)), ...); }, fields);
  }

  ByteReader in_;
  bool ok_ = true;
};

}  // namespace towline::codec
