#include "proxy/upgrade/handover.hpp"

namespace towline::upgrade {
namespace {

constexpr std::string_view kHandoverMagic = "towline handover";

}  // namespace

Result<Handover> Handover::decode(std::string_view bytes) {
  ByteReader head(bytes);
  const bool known = head.take(kHandoverMagic.size()) == kHandoverMagic && head.number<std::uint16_t>() == kFormat;
  codec::Reader<codec::RecordFormat> reader(head.rest());
  Handover handover;
  if (known) reader.get(handover);
  if (!known || !reader.ok())
    return problem("the state from the previous program is damaged, or has another format", "Start towline again.");
  if (handover.log_level) handover.log_level = std::min(*handover.log_level, log::Level::off);
  return handover;
}

std::vector<std::span<const char>> Handover::encode(std::string& buffer) const {
  // Growing by steps would touch twice the memory, and page faults are most of an upgrade's pause.
  static constexpr std::size_t kPerStream = 640;
  buffer.reserve(kPerStream * (relay.streams.size() + relay.flows.open.size()));
  codec::Writer<codec::RecordFormat> writer(buffer.assign(kHandoverMagic));
  writer.put(kFormat);
  writer.put(*this);
  return writer.parts();
}

std::vector<std::uint32_t> Handover::descriptors() const {
  std::vector<std::uint32_t> all;
  for (const auto& single : {admin_socket, poller}) {
    if (single) all.push_back(*single);
  }
  std::ranges::transform(listeners, std::back_inserter(all), &saved::Listener::descriptor);
  std::ranges::transform(sockets, std::back_inserter(all), &saved::Socket::descriptor);
  std::ranges::transform(udp_listeners, std::back_inserter(all), &saved::Listener::descriptor);
  std::ranges::transform(udp_sockets, std::back_inserter(all), &saved::UdpSocket::descriptor);
  return all;
}

}  // namespace towline::upgrade
