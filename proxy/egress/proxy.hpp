#pragma once

#include <memory>
#include <optional>
#include <string>

#include "config/tunnel.hpp"
#include "proxy/net/socket.hpp"

namespace towline::egress {

// Asks a proxy, on a socket that is connected to it, for a connection to a server.
class Handshake {
 public:
  virtual ~Handshake() = default;
  // Call it whenever the socket is ready. True once the socket leads to the server; the error says why it never will.
  virtual std::expected<bool, std::string> advance(net::Socket& socket) = 0;
};

// A forward proxy through which an agent reaches its gateway.
struct Proxy {
  enum class Kind : std::uint8_t {
    http,     // with CONNECT (RFC 9110, 9.3.6)
    socks5,   // is given the server's address
    socks5h,  // is given the server's name, and resolves it
  };

  // Picks the proxy from `url`, the value of `variable`, and from the value of NO_PROXY. Returns nullopt if `gateway`
  // is to be dialled directly.
  static Result<std::optional<Proxy>> choose(std::string_view variable, std::string_view url,
                                             std::string_view exceptions, const config::HostPort& gateway);
  static Result<std::optional<Proxy>> from_environment(const config::HostPort& gateway);

  [[nodiscard]] std::unique_ptr<Handshake> handshake(const config::HostPort& server) const;

  Kind kind = Kind::http;
  std::string variable;  // the one that named it, for messages
  config::HostPort address;
  std::optional<std::string> user;
  std::string password;
};

// The CONNECT request. It may hold a password.
std::string connect_request(const Proxy& proxy, const config::HostPort& server);

}  // namespace towline::egress
