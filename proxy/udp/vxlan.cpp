#include "proxy/udp/vxlan.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "proxy/base/bytes.hpp"

namespace towline::udp {
namespace {

constexpr std::size_t kInnerIp = 8 + 14;  // after VXLAN's header and Ethernet's
constexpr std::uint16_t kEtherIpv4 = 0x0800;
constexpr std::uint16_t kEtherIpv6 = 0x86dd;
constexpr std::uint8_t kInnerTcp = 6;
constexpr std::uint8_t kInnerUdp = 17;
// The segment size that the sender meant is lost. So a TCP packet that would not fit Ethernet is cut to a size that the
// MTU of any pod network takes.
constexpr std::size_t kLargestUncut = 1450;
constexpr std::size_t kCutTo = 1200;

template <class T>
T number_at(std::string_view bytes, std::size_t at) {
  ByteReader in(bytes);
  in.take(at);
  return in.number<T>();
}

template <class T>
void set_number(std::string& bytes, std::size_t at, std::size_t value) {
  std::string encoded;
  append_number(encoded, static_cast<T>(value));
  std::ranges::copy(encoded, &bytes.at(at));
}

// The one's complement sum of RFC 1071.
std::uint16_t internet_sum(std::string_view bytes, std::uint64_t sum = 0) {
  const auto byte = [&](std::size_t at) { return std::uint64_t{static_cast<std::uint8_t>(bytes[at])}; };
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) sum += byte(at) << 8U | byte(at + 1);
  if (bytes.size() % 2 == 1) sum += byte(bytes.size() - 1) << 8U;
  while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16U);
  return static_cast<std::uint16_t>(sum);
}

// Where the parts of the inner packet are, as offsets into the datagram.
struct InnerPacket {
  // A TCP or UDP packet whose checksum is unfinished: the field then holds the sum of the pseudo-header. Finishing one
  // that only happens to have that value does no harm.
  static std::optional<InnerPacket> unfinished_in(std::string_view datagram);

  [[nodiscard]] std::size_t checksum() const { return transport + (protocol == kInnerTcp ? 16 : 6); }
  [[nodiscard]] std::uint16_t pseudo_header_sum(std::string_view datagram) const {
    return internet_sum(datagram.substr(kInnerIp + (v4 ? 12 : 8), v4 ? 8 : 32), protocol + datagram.size() - transport);
  }

  bool v4 = false;
  std::uint8_t protocol = 0;
  std::size_t transport = 0;
  std::size_t payload = 0;
};

std::optional<InnerPacket> InnerPacket::unfinished_in(std::string_view datagram) {
  const auto byte = [&](std::size_t at) { return number_at<std::uint8_t>(datagram, at); };
  const auto word = [&](std::size_t at) { return number_at<std::uint16_t>(datagram, at); };
  InnerPacket packet{.v4 = word(kInnerIp - 2) == kEtherIpv4};
  if (packet.v4) {
    const bool fragment = (word(kInnerIp + 6) & 0x3fffU) != 0;
    packet.transport = kInnerIp + ((byte(kInnerIp) & 0xfU) * std::size_t{4});
    if (fragment || packet.transport < kInnerIp + 20 || kInnerIp + word(kInnerIp + 2) != datagram.size())
      return std::nullopt;
  } else {
    packet.transport = kInnerIp + 40;
    if (word(kInnerIp - 2) != kEtherIpv6 || packet.transport + word(kInnerIp + 4) != datagram.size())
      return std::nullopt;
  }
  packet.protocol = byte(kInnerIp + (packet.v4 ? 9 : 6));
  if (packet.protocol != kInnerTcp && packet.protocol != kInnerUdp) return std::nullopt;
  packet.payload =
      packet.transport + (packet.protocol == kInnerTcp ? (byte(packet.transport + 12) >> 4U) * std::size_t{4} : 8);
  if (packet.payload < packet.checksum() + 2 || packet.payload > datagram.size() ||
      word(packet.checksum()) != packet.pseudo_header_sum(datagram))
    return std::nullopt;
  return packet;
}

void set_checksum(std::string& datagram, const InnerPacket& packet) {
  set_number<std::uint16_t>(datagram, packet.checksum(), packet.pseudo_header_sum(datagram));
  const auto sum = internet_sum(std::string_view(datagram).substr(packet.transport));
  // In UDP, zero would mean that there is no checksum.
  set_number<std::uint16_t>(datagram, packet.checksum(),
                            sum == UINT16_MAX && packet.protocol == kInnerUdp ? sum : UINT16_MAX - sum);
}

// The TCP segment that has `size` bytes of the payload, from `offset` on. Its checksum is not set.
std::string cut_segment(std::string_view whole, const InnerPacket& packet, std::size_t offset, std::size_t size) {
  static constexpr unsigned kOnlyFirst = 0x80;        // CWR
  static constexpr unsigned kOnlyLast = 0x08 | 0x01;  // PSH and FIN
  std::string segment(whole.substr(0, packet.payload));
  segment.append(whole.substr(packet.payload + offset, size));
  if (packet.v4) {
    set_number<std::uint16_t>(segment, kInnerIp + 2, segment.size() - kInnerIp);
    set_number<std::uint16_t>(segment, kInnerIp + 4, number_at<std::uint16_t>(whole, kInnerIp + 4) + (offset / size));
    set_number<std::uint16_t>(segment, kInnerIp + 10, 0);
    const auto header = std::string_view(segment).substr(kInnerIp, packet.transport - kInnerIp);
    set_number<std::uint16_t>(segment, kInnerIp + 10, std::size_t{UINT16_MAX} - internet_sum(header));
  } else {
    set_number<std::uint16_t>(segment, kInnerIp + 4, segment.size() - packet.transport);
  }
  set_number<std::uint32_t>(segment, packet.transport + 4,
                            number_at<std::uint32_t>(whole, packet.transport + 4) + offset);
  const auto cleared = (offset > 0 ? kOnlyFirst : 0) | (packet.payload + offset + size < whole.size() ? kOnlyLast : 0);
  set_number<std::uint8_t>(segment, packet.transport + 13,
                           number_at<std::uint8_t>(whole, packet.transport + 13) & ~cleared);
  return segment;
}

}  // namespace

void VxlanOffload::finish(std::vector<std::string_view>& datagrams) {
  made_.clear();
  finished_.clear();
  for (const auto datagram : datagrams) {
    const auto packet = InnerPacket::unfinished_in(datagram);
    if (!packet) {
      finished_.push_back(datagram);
      continue;
    }
    const auto add = [&, inner = *packet](std::string made) {
      set_checksum(made, inner);
      finished_.emplace_back(made_.emplace_back(std::move(made)));
    };
    if (packet->protocol == kInnerUdp || datagram.size() - kInnerIp <= kLargestUncut) {
      add(std::string(datagram));
    } else {
      const auto size = kInnerIp + kCutTo - packet->payload;
      for (std::size_t offset = 0; packet->payload + offset < datagram.size(); offset += size)
        add(cut_segment(datagram, *packet, offset, size));
    }
  }
  datagrams.swap(finished_);
}

}  // namespace towline::udp
