#include "proxy/tunnel/protocol/frames.hpp"

#include <fmt/core.h>

#include <tuple>

#include "proxy/base/bytes.hpp"

namespace towline::tunnel {
namespace {

constexpr std::string_view kMagic = "towline";

// The fields that every end of protocol 1 sends, in their order, for writing and for reading.
template <class F>
auto fields(F& f) {
  using Plain = std::remove_const_t<F>;
  if constexpr (std::same_as<Plain, Login>) {
    return std::tie(f.process, f.secret, f.window, f.encrypt, f.ports);
  } else if constexpr (std::same_as<Plain, Welcome>) {
    return std::tie(f.session, f.window, f.network, f.listeners);
  } else if constexpr (std::same_as<Plain, Goodbye>) {
    return std::tie(f.cause, f.reason);
  } else if constexpr (std::same_as<Plain, Ping> || std::same_as<Plain, Pong>) {
    return std::tie(f.stamp);
  } else if constexpr (std::same_as<Plain, Ticket>) {
    return std::tie(f.link, f.value, f.encrypted);
  } else if constexpr (std::same_as<Plain, Claim>) {
    return std::tie(f.link, f.nonce);
  } else if constexpr (std::same_as<Plain, Discard>) {
    return std::tie(f.link);
  } else if constexpr (std::same_as<Plain, Open>) {
    return std::tie(f.stream, f.port, f.encrypt, f.resume_ms);
  } else if constexpr (std::same_as<Plain, Status>) {
    return std::tie(f.stream, f.generation, f.link, f.sent, f.received, f.flags);
  } else if constexpr (std::same_as<Plain, Refuse>) {
    return std::tie(f.stream, f.reason);
  } else if constexpr (std::same_as<Plain, Forget>) {
    return std::tie(f.stream);
  } else {
    return std::tie();
  }
}

// The fields after those, which an older end leaves out.
template <class F>
auto additions(F& f) {
  using Plain = std::remove_const_t<F>;
  if constexpr (std::same_as<Plain, Welcome>) {
    return std::tie(f.marker);
  } else if constexpr (std::same_as<Plain, Open>) {
    return std::tie(f.client_info);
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
  void put(const std::string& text) {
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
  // One that is not known is taken for the strictest.
  void get(config::Encryption& value) {
    value = std::min(static_cast<config::Encryption>(in.number<std::uint8_t>()), config::Encryption::always);
  }
  template <std::size_t N>
  void get(std::array<char, N>& bytes) {
    in.fill(bytes);
  }
  void get(std::string& text) { text = in.counted<std::uint16_t>(); }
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

template <std::size_t Index = 1>
Frame read_frame(std::size_t type, Reader& reader) {
  if constexpr (Index == std::variant_size_v<Frame>) {
    return {};
  } else {
    if (type != Index) return read_frame<Index + 1>(type, reader);
    std::variant_alternative_t<Index, Frame> frame;
    std::apply([&](auto&... field) { (reader.get(field), ...); }, fields(frame));
    if (!reader.in.rest().empty()) std::apply([&](auto&... field) { (reader.get(field), ...); }, additions(frame));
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
  std::string body(1, static_cast<char>(frame.index()));
  Writer writer{body};
  std::visit(
      [&](const auto& each) {
        std::apply([&](const auto&... field) { (writer.put(field), ...); },
                   std::tuple_cat(fields(each), additions(each)));
      },
      frame);
  append_number(out, static_cast<std::uint32_t>(body.size()));
  out += body;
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
