#include "proxy/target/client_info.hpp"

#include "proxy/base/bytes.hpp"

namespace towline::target {

std::string ClientInfo::proxy_header() const {
  using namespace std::string_view_literals;
  static constexpr auto kSignature = "\r\n\r\n\0\r\nQUIT\n"sv;
  static constexpr std::uint16_t kProxyOverTcp4 = 0x2111;
  static constexpr std::uint16_t kProxyOverTcp6 = 0x2121;
  std::string header(kSignature);
  const bool v4 = peer.address.is_v4();
  if (peer.port == 0 || v4 != dialled.address.is_v4()) return header.append("\x20\0\0\0"sv);  // LOCAL
  append_number(header, v4 ? kProxyOverTcp4 : kProxyOverTcp6);
  append_number(header, static_cast<std::uint16_t>(2 * (peer.address.bytes().size() + sizeof(peer.port))));
  for (const auto* end : {&peer, &dialled}) {
    for (const auto byte : end->address.bytes()) header += static_cast<char>(byte);
  }
  for (const auto* end : {&peer, &dialled}) append_number(header, end->port);
  return header;
}

}  // namespace towline::target
