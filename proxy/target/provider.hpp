#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "proxy/net/socket.hpp"
#include "proxy/target/client_info.hpp"

namespace towline::target {

// An address, or the name of an agent.
using Destination = std::variant<IpAddress, std::string>;

struct DialError {
  DialError(Error failure) : error(failure), reason(failure.text()) {}
  explicit DialError(std::string why) : reason(std::move(why)) {}

  Error error;
  std::string reason;
};

using DialResult = std::expected<std::unique_ptr<net::Socket>, DialError>;

// Where a target's connections come from.
class Provider {
 public:
  Provider() = default;
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;
  virtual ~Provider() = default;

  [[nodiscard]] virtual const std::vector<Destination>& destinations() const = 0;
  // Why there is no place.
  [[nodiscard]] virtual std::string last_error() const = 0;
  // It has had no place yet, which is as expected, and it has said so.
  [[nodiscard]] virtual bool pending() const { return false; }
  // As Socket::connect.
  virtual DialResult connect(const Destination& destination, std::uint16_t port, const ClientInfo& client_info) = 0;
  // Once that is connected, and before any other byte. False if the socket has failed.
  [[nodiscard]] virtual bool send_proxy_header(net::Socket& socket, const ClientInfo& client_info) const {
    if (!client_info.proxy_protocol) return true;
    const auto header = client_info.proxy_header();
    return socket.write(header).bytes == header.size();  // a new socket has room
  }
  // What connect() dials, if that is the place itself.
  [[nodiscard]] virtual std::optional<Endpoint> endpoint(const Destination& /*destination*/,
                                                         std::uint16_t /*port*/) const {
    return std::nullopt;
  }
  // For the log.
  [[nodiscard]] virtual std::string describe(const Destination& destination, std::uint16_t port) const = 0;
  // For a health check's TLS handshake and Host header.
  [[nodiscard]] virtual std::string server_name() const { return "localhost"; }
  // Whether its destinations are agents, which dial the real targets themselves.
  [[nodiscard]] virtual bool is_tunnel() const { return false; }

  // After a failed dial: the places may have changed.
  virtual void refresh() {}
  [[nodiscard]] virtual bool resolving() const { return false; }
};

}  // namespace towline::target
