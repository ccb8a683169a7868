#pragma once

#include "proxy/egress/http_proxy.hpp"
#include "proxy/net/write_buffer.hpp"

namespace towline::egress {

// Sends the CONNECT request on a socket that is connected to the proxy, and reads the reply. The server behind the
// proxy must not speak first, since this may read past the reply's end.
class ConnectHandshake {
 public:
  explicit ConnectHandshake(const HttpProxy& proxy) { request_.append(proxy.request); }

  // Call it whenever the socket is ready. True once the socket leads to the server; the error says why it never will.
  std::expected<bool, std::string> advance(net::Socket& socket);

 private:
  net::WriteBuffer request_;
  std::string reply_;
};

}  // namespace towline::egress
