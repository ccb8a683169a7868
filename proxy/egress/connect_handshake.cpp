#include "proxy/egress/connect_handshake.hpp"

#include <fmt/core.h>

#include <array>

#include "proxy/base/text.hpp"
#include "proxy/http/message.hpp"

namespace towline::egress {

std::expected<bool, std::string> ConnectHandshake::advance(net::Socket& socket) {
  static constexpr std::size_t kMaxReply = 8192;
  request_.flush(socket);
  // Only the status line is parsed. Proxies send bare line feeds, and headers that a strict parser refuses.
  while (!reply_.contains("\r\n\r\n") && !reply_.contains("\n\n") && reply_.size() < kMaxReply) {
    std::array<char, 1024> buffer{};
    const auto result = socket.read(buffer);
    if (result.status == net::IoResult::blocked) return false;
    if (result.status != net::IoResult::moved) return std::unexpected("the proxy closed the connection");
    reply_.append(buffer.data(), result.bytes);
  }
  const auto line = std::string_view(reply_).substr(0, reply_.find_first_of("\r\n"));
  const int status = http::parse_status_line(line);
  if (status / 100 == 2) return true;
  return std::unexpected(fmt::format(
      "the proxy answers {}; {}", quote(line),
      status == 407 ? "put USER:PASSWORD@ in HTTPS_PROXY"
                    : "check that it allows CONNECT to the gateway's port, or list the gateway in NO_PROXY"));
}

}  // namespace towline::egress
