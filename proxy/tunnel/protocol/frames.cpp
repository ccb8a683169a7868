#include "proxy/tunnel/protocol/frames.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <type_traits>

#include "proxy/base/bytes.hpp"

namespace towline::tunnel {
namespace {

constexpr std::string_view kMagic = "towline";

template <class... Frames>
constexpr bool types_are_unique(std::type_identity<std::variant<Frames...>> /*frames*/) {
  std::array types{Frames::kType...};
  std::ranges::sort(types);
  return std::ranges::adjacent_find(types) == types.end();
}
static_assert(types_are_unique(std::type_identity<Frame>()));

template <class F>
auto optional_fields(F& frame) {
  if constexpr (requires { F::optional_fields(frame); }) {
    return F::optional_fields(frame);
  } else {
    return std::tie();
  }
}

struct Writer {
  template <std::unsigned_integral T>
  void put(T value) {
    append_number(out, value);
  }
  void put(bool value) { put(static_cast<std::uint8_t>(value)); }
  void put(config::Encryption value) { put(static_cast<std::uint8_t>(value)); }
  template <std::size_t N>
  void put(const std::array<char, N>& bytes) {
    out += tls::view(bytes);
  }
  void put(std::string_view text) {
    put(static_cast<std::uint16_t>(text.size()));
    out += text;
  }
  void put(const Endpoint& endpoint) {
    put(endpoint.address.text());
    put(endpoint.port);
  }
  void put(const target::ClientInfo& client_info) {
    put(client_info.peer);
    put(client_info.dialled);
    put(client_info.proxy_protocol);
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<std::uint16_t>(items.size()));
    for (const auto& item : items) put(item);
  }

  std::string& out;
};

struct Reader {
  template <std::unsigned_integral T>
  void get(T& value) {
    value = in.number<T>();
  }
  void get(bool& value) { value = in.number<std::uint8_t>() != 0; }
  // An unknown value is read as the strictest one, `always`.
  void get(config::Encryption& value) {
    value = std::min(static_cast<config::Encryption>(in.number<std::uint8_t>()), config::Encryption::always);
  }
  template <std::size_t N>
  void get(std::array<char, N>& bytes) {
    in.fill(bytes);
  }
  void get(std::string& text) { text = in.counted<std::uint16_t>(); }
  void get(std::string_view& bytes) { bytes = in.counted<std::uint16_t>(); }
  void get(Endpoint& endpoint) {
    endpoint.address = IpAddress::parse(in.counted<std::uint16_t>()).value_or(IpAddress::any_v6());
    get(endpoint.port);
  }
  void get(target::ClientInfo& client_info) {
    get(client_info.peer);
    get(client_info.dialled);
    get(client_info.proxy_protocol);
  }
  template <class T>
  void get(std::vector<T>& items) {
    for (auto count = in.number<std::uint16_t>(); count > 0 && in.ok(); --count) get(items.emplace_back());
  }

  ByteReader in;
};

template <std::size_t Index = 0>
Frame read_frame(std::size_t type, Reader& reader) {
  if constexpr (Index == std::variant_size_v<Frame>) {
    return {};
  } else {
    using Type = std::variant_alternative_t<Index, Frame>;
    if (type != Type::kType) return read_frame<Index + 1>(type, reader);
    Type frame;
    std::apply([&](auto&... field) { (reader.get(field), ...); }, Type::fields(frame));
    std::apply([&](auto&... field) { ((reader.in.rest().empty() ? void() : reader.get(field)), ...); },
               optional_fields(frame));
    return frame;
  }
}

}  // namespace

std::optional<Preamble> Preamble::decode(std::string_view bytes) {
  Reader reader{ByteReader(bytes)};
  Preamble preamble;
  if (reader.in.take(kMagic.size()) != kMagic) return std::nullopt;
  reader.get(preamble.kind);
  reader.get(preamble.version);
  reader.get(preamble.value);
  return reader.in.ok() ? std::optional(preamble) : std::nullopt;
}

std::string Preamble::encode() const {
  std::string out(kMagic);
  Writer writer{out};
  writer.put(kind);
  writer.put(version);
  writer.put(value);
  return out;
}

void encode(const Frame& frame, std::string& out) {
  static constexpr auto kLengthSize = sizeof(std::uint32_t);
  const auto start = out.size();
  Writer writer{out.append(kLengthSize, '\0')};
  std::visit(
      [&]<class Type>(const Type& each) {
        writer.put(Type::kType);
        std::apply([&](const auto&... field) { (writer.put(field), ...); },
                   std::tuple_cat(Type::fields(each), optional_fields(each)));
      },
      frame);
  std::string length;
  append_number(length, static_cast<std::uint32_t>(out.size() - start - kLengthSize));
  out.replace(start, kLengthSize, length);
}

std::expected<std::optional<Frame>, std::string> decode(std::string_view& bytes) {
  ByteReader outer(bytes);
  const auto size = outer.number<std::uint32_t>();
  if (size > kMaxFrame) return std::unexpected(fmt::format("an oversized frame, of {} bytes", size));
  Reader reader{ByteReader(outer.take(size))};
  if (!outer.ok()) return std::nullopt;
  const auto type = reader.in.number<std::uint8_t>();
  // Bytes after the known fields are a later version's additions.
  auto frame = read_frame(type, reader);
  if (!reader.in.ok()) return std::unexpected(fmt::format("a frame of type {} that is cut short", type));
  bytes = outer.rest();
  return frame;
}

}  // namespace towline::tunnel
