#include "proxy/upgrade/handover.hpp"

#include "proxy/base/record.hpp"

namespace towline::server {
namespace {

constexpr std::string_view kHandoverMagic = "towline handover";

}  // namespace

Result<Handover> Handover::decode(std::string_view bytes) {
  ByteReader head(bytes);
  const bool known = head.take(kHandoverMagic.size()) == kHandoverMagic && head.number<std::uint16_t>() == kFormat;
  RecordReader reader(head.rest());
  Handover handover;
  if (known) reader.get(handover);
  if (!known || !reader.ok())
    return problem("the state from the previous program is damaged, or has another format", "Start towline again.");
  if (handover.log_level) handover.log_level = std::min(*handover.log_level, log::Level::off);
  return handover;
}

std::string Handover::encode(std::size_t expected_size) const {
  std::string out(kHandoverMagic);
  out.reserve(expected_size);
  append_number(out, kFormat);
  RecordWriter(out).put(*this);
  return out;
}

std::vector<std::uint32_t> Handover::descriptors() const {
  std::vector<std::uint32_t> all;
  for (const auto& single : {admin_socket, poller}) {
    if (single) all.push_back(*single);
  }
  std::ranges::transform(listeners, std::back_inserter(all), &net::SavedListener::descriptor);
  std::ranges::transform(sockets, std::back_inserter(all), &net::SavedSocket::descriptor);
  std::ranges::transform(udp_listeners, std::back_inserter(all), &net::SavedListener::descriptor);
  std::ranges::transform(udp_sockets, std::back_inserter(all), &net::SavedDatagramSocket::descriptor);
  return all;
}

}  // namespace towline::server
