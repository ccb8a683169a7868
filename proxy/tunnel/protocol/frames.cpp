#include "proxy/tunnel/protocol/frames.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <type_traits>

#include "proxy/base/codec.hpp"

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

using Reader = codec::Reader<codec::FrameFormat>;
using Writer = codec::Writer<codec::FrameFormat>;

template <std::size_t Index = 0>
Frame read_frame(std::size_t type, Reader& reader) {
  if constexpr (Index == std::variant_size_v<Frame>) {
    return {};
  } else {
    using Type = std::variant_alternative_t<Index, Frame>;
    if (type != Type::kType) return read_frame<Index + 1>(type, reader);
    Type frame;
    reader.get(frame);
    // An unknown value is read as the strictest one.
    if constexpr (requires { frame.encrypt; }) frame.encrypt = std::min(frame.encrypt, config::Encryption::always);
    return frame;
  }
}

}  // namespace

std::optional<Preamble> Preamble::decode(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) return std::nullopt;
  Reader reader(bytes.substr(kMagic.size()));
  Preamble preamble;
  reader.get(preamble);
  return reader.ok() ? std::optional(preamble) : std::nullopt;
}

std::string Preamble::encode() const {
  std::string out(kMagic);
  Writer(out).put(*this);
  return out;
}

void encode(const Frame& frame, std::string& out) {
  Writer writer(out);
  const auto put = [&]<class Type>(const Type& each) {
    writer.put(Type::kType);
    writer.put(each);
  };
  writer.put_with_length([&] { std::visit(put, frame); });
}

std::expected<std::optional<Frame>, std::string> decode(std::string_view& bytes) {
  ByteReader outer(bytes);
  const auto size = outer.number<std::uint32_t>();
  if (size > kMaxFrame) return std::unexpected(fmt::format("an oversized frame, of {} bytes", size));
  Reader reader(outer.take(size));
  if (!outer.ok()) return std::nullopt;
  std::uint8_t type = 0;
  reader.get(type);
  // Bytes after the known fields are a later version's additions.
  auto frame = read_frame(type, reader);
  if (!reader.ok()) return std::unexpected(fmt::format("a frame of type {} that is cut short", type));
  bytes = outer.rest();
  return frame;
}

}  // namespace towline::tunnel
