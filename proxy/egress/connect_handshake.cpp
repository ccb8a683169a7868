#include "proxy/egress/connect_handshake.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "proxy/base/text.hpp"
#include "proxy/http/message.hpp"
#include "tls/crypto.hpp"

namespace towline::egress {
namespace {

// The schemes in the Proxy-Authenticate headers of `reply`. A header lists challenges, each of which is a scheme and
// then its NAME=VALUE parameters, all separated by commas.
std::vector<std::string> offered_schemes(std::string_view reply) {
  static constexpr std::string_view kHeader = "proxy-authenticate:";
  std::vector<std::string> schemes;
  for (const auto line : split(reply, '\n')) {
    if (line.empty()) break;
    if (!lower(line).starts_with(kHeader)) continue;
    bool quoted = false;
    for (const auto item : split(line.substr(kHeader.size()), ',')) {
      const auto word = item.substr(0, item.find(' '));
      if (!quoted && !word.empty() && !word.contains('=')) schemes.push_back(quote(word));
      quoted = quoted != (std::ranges::count(item, '"') % 2 == 1);
    }
  }
  return schemes;
}

}  // namespace

std::string connect_request(const Proxy& proxy, const config::HostPort& server) {
  auto request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", server.text());
  if (proxy.user)
    request += fmt::format("Proxy-Authorization: Basic {}\r\n", tls::to_base64(*proxy.user + ":" + proxy.password));
  return request + "\r\n";
}

std::string ConnectHandshake::authentication_advice() const {
  const auto schemes = offered_schemes(reply_);
  if (!schemes.empty() && std::ranges::count(schemes, R"("basic")", lower) == 0) {
    return fmt::format(
        "it demands {}, and towline has only Basic; run a local adapter such as Px or Cntlm, and put its address in {}",
        join(schemes, " or "), proxy_.variable);
  }
  return fmt::format("{} USER:PASSWORD@ in {}", proxy_.user ? "check the" : "put", proxy_.variable);
}

std::expected<bool, std::string> ConnectHandshake::advance(net::Socket& socket) {
  static constexpr std::size_t kMaxReply = 8192;
  request_.flush(socket);
  // No HTTP parser is used, since proxies send bare line feeds, and headers that a strict parser refuses.
  while (!reply_.contains("\r\n\r\n") && !reply_.contains("\n\n") && reply_.size() < kMaxReply) {
    std::array<char, 1024> buffer{};
    const auto result = socket.read(buffer);
    if (result.status == net::IoResult::blocked) return false;
    if (result.status != net::IoResult::moved)
      return std::unexpected("the proxy closed the connection; if it speaks SOCKS, write socks5:// in " +
                             proxy_.variable);
    reply_.append(buffer.data(), result.bytes);
  }
  const auto line = std::string_view(reply_).substr(0, reply_.find_first_of("\r\n"));
  const int status = http::parse_status_line(line);
  if (status / 100 == 2) return true;
  return std::unexpected(fmt::format(
      "the proxy answers {}; {}", quote(line),
      status == 407 ? authentication_advice()
                    : "check that it allows CONNECT to the gateway's port, or list the gateway in NO_PROXY"));
}

}  // namespace towline::egress
