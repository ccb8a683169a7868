#pragma once

#include "proxy/egress/proxy.hpp"
#include "proxy/net/write_buffer.hpp"

namespace towline::egress {

// SOCKS 5's CONNECT (RFC 1928), with a password (RFC 1929) or without.
class SocksHandshake final : public Handshake {
 public:
  static constexpr std::size_t kMaxField = 255;

  SocksHandshake(const Proxy& proxy, config::HostPort server);

  std::expected<bool, std::string> advance(net::Socket& socket) override;

 private:
  // Which reply is awaited.
  enum class Stage : std::uint8_t { method, password, connect };

  [[nodiscard]] std::size_t reply_size() const;
  // Returns why the reply ends the handshake; empty if the next request has been queued.
  std::string on_method(std::uint8_t version, std::uint8_t method);
  void request_connection();

  const Proxy& proxy_;
  config::HostPort server_;
  Stage stage_ = Stage::method;
  net::WriteBuffer request_;
  std::string reply_;
};

}  // namespace towline::egress
