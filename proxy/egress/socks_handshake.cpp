#include "proxy/egress/socks_handshake.hpp"

#include <fmt/core.h>

#include <array>

#include "proxy/base/bytes.hpp"

namespace towline::egress {
namespace {

constexpr char kSocksVersion = 5;
constexpr char kPasswordVersion = 1;
constexpr char kNoAuthentication = 0;
constexpr char kPassword = 2;
constexpr char kConnect = 1;
constexpr char kIpv4 = 1;
constexpr char kName = 3;
constexpr char kIpv6 = 4;

std::string counted(std::string_view text) {
  return static_cast<char>(text.size()) + std::string(text);
}

std::string_view refusal_text(std::uint8_t code) {
  static constexpr std::array kTexts{"a general failure",          "its rules forbid that",
                                     "the network is unreachable", "the host is unreachable",
                                     "the connection is refused",  "it timed out",
                                     "it lacks CONNECT",           "it lacks that kind of address"};
  return code <= kTexts.size() ? kTexts.at(code - 1U) : "an unknown failure";
}

}  // namespace

SocksHandshake::SocksHandshake(const Proxy& proxy, config::HostPort server)
    : proxy_(proxy), server_(std::move(server)) {
  const auto methods = proxy.user ? std::string{kNoAuthentication, kPassword} : std::string{kNoAuthentication};
  request_.append(kSocksVersion + counted(methods));
}

// How many bytes of the reply are needed, as far as those so far tell. Every reply starts with a version and a result.
std::size_t SocksHandshake::reply_size() const {
  static constexpr std::size_t kHead = 4;
  static constexpr std::size_t kPort = 2;
  if (stage_ != Stage::connect || reply_.size() < 2 || reply_[1] != 0) return 2;
  if (reply_.size() <= kHead) return kHead + 1;
  if (reply_[kHead - 1] == kName) return kHead + 1 + static_cast<std::uint8_t>(reply_[kHead]) + kPort;
  return kHead + (reply_[kHead - 1] == kIpv6 ? 16 : 4) + kPort;
}

std::expected<bool, std::string> SocksHandshake::advance(net::Socket& socket) {
  while (true) {
    request_.flush(socket);
    while (reply_.size() < reply_size()) {
      std::array<char, kMaxField> buffer{};
      const auto result = socket.read(std::span(buffer).first(std::min(reply_size() - reply_.size(), buffer.size())));
      if (result.status == net::IoResult::blocked) return false;
      if (result.status != net::IoResult::moved)
        return std::unexpected("the proxy closed the connection; check that it speaks SOCKS 5, and admits this host");
      reply_.append(buffer.data(), result.bytes);
    }
    const auto reply = std::exchange(reply_, {});
    const auto result = static_cast<std::uint8_t>(reply[1]);
    if (stage_ == Stage::method) {
      if (auto fault = on_method(static_cast<std::uint8_t>(reply[0]), result); !fault.empty())
        return std::unexpected(std::move(fault));
    } else if (stage_ == Stage::password) {
      if (result != 0) return std::unexpected("the proxy refuses the user or the password in " + proxy_.variable);
      request_connection();
    } else if (result != 0) {
      return std::unexpected(fmt::format("the proxy cannot reach {}: {}", server_.text(), refusal_text(result)));
    } else {
      return true;
    }
  }
}

std::string SocksHandshake::on_method(std::uint8_t version, std::uint8_t method) {
  if (version != kSocksVersion)
    return fmt::format("the proxy does not speak SOCKS 5; for an HTTP proxy, write http:// in {}", proxy_.variable);
  if (method == kNoAuthentication) {
    request_connection();
  } else if (method == kPassword && proxy_.user) {
    request_.append(kPasswordVersion + counted(*proxy_.user) + counted(proxy_.password));
    stage_ = Stage::password;
  } else if (proxy_.user) {
    return "the proxy takes no password from this host; it may demand GSSAPI, which towline lacks";
  } else {
    return fmt::format("the proxy demands authentication; put USER:PASSWORD@ in {}", proxy_.variable);
  }
  return "";
}

void SocksHandshake::request_connection() {
  std::string request{kSocksVersion, kConnect, 0};
  if (const auto address = IpAddress::parse(server_.host)) {
    request += address->is_v4() ? kIpv4 : kIpv6;
    for (const auto byte : address->bytes()) append_number(request, byte);
  } else {
    request += kName + counted(server_.host);
  }
  append_number(request, server_.port);
  request_.append(request);
  stage_ = Stage::connect;
}

}  // namespace towline::egress
