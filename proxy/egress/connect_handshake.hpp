#pragma once

#include "proxy/egress/proxy.hpp"
#include "proxy/net/write_buffer.hpp"

namespace towline::egress {

// The CONNECT request (RFC 9110, 9.3.6). It may hold a password.
std::string connect_request(const Proxy& proxy, const config::HostPort& server);

// Sends the CONNECT request, and reads the reply. The server behind the proxy must not speak first, since this may read
// past the reply's end.
class ConnectHandshake final : public Handshake {
 public:
  ConnectHandshake(const Proxy& proxy, const config::HostPort& server) : proxy_(proxy) {
    request_.append(connect_request(proxy, server));
  }

  std::expected<bool, std::string> advance(net::Socket& socket) override;

 private:
  [[nodiscard]] std::string authentication_advice() const;

  const Proxy& proxy_;
  net::WriteBuffer request_;
  std::string reply_;
};

}  // namespace towline::egress
