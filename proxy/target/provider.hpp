#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "proxy/net/socket.hpp"
#include "proxy/net/udp/datagram_channel.hpp"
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

// Lists the destinations of a target, and connects to them.
class Provider {
 public:
  Provider() = default;
  Provider(const Provider&) = delete;
  Provider& operator=(const Provider&) = delete;
  virtual ~Provider() = default;

  [[nodiscard]] virtual const std::vector<Destination>& destinations() const = 0;
  // Why there is no destination.
  [[nodiscard]] virtual std::string last_error() const = 0;
  // Whether the provider still waits for its first destination. That is expected, and it has logged the wait itself.
  [[nodiscard]] virtual bool pending() const { return false; }
  // Whether its host has yet to be found, or its agent to connect. Nothing is known of its ports until then.
  [[nodiscard]] virtual bool absent() const { return destinations().empty(); }
  // Starts to dial `destination`, as Socket::connect does.
  virtual DialResult connect(const Destination& destination, std::uint16_t port, const ClientInfo& client_info) = 0;
  // Opens a channel for datagrams to `destination`.
  virtual net::DatagramChannel::Opened open_channel(const Destination& /*destination*/, std::uint16_t /*port*/,
                                                    const FlowInfo& /*flow*/) {
    return std::unexpected(Error::refused());
  }
  // The provider for one port of this provider's range. Null if this one serves every port.
  [[nodiscard]] virtual std::shared_ptr<Provider> for_port(std::uint16_t /*port*/) const { return nullptr; }
  // Sends the PROXY header if the target expects one. Call it once `socket` is connected, before any other write. False
  // if the socket has failed.
  [[nodiscard]] virtual bool send_proxy_header(net::Socket& socket, const ClientInfo& client_info) const {
    if (!client_info.proxy_protocol) return true;
    const auto header = client_info.proxy_header();
    return socket.write(header).bytes == header.size();  // a new socket has room
  }
  // The endpoint that connect() dials, or nullopt if it does not dial the destination directly.
  [[nodiscard]] virtual std::optional<Endpoint> endpoint(const Destination& /*destination*/,
                                                         std::uint16_t /*port*/) const {
    return std::nullopt;
  }
  // Names a destination for the log.
  [[nodiscard]] virtual std::string describe(const Destination& destination, std::uint16_t port) const = 0;
  // The name for a health check's TLS handshake and Host header.
  [[nodiscard]] virtual std::string server_name() const { return "localhost"; }
  // Whether its destinations are agents, which dial the real targets themselves.
  [[nodiscard]] virtual bool is_tunnel() const { return false; }

  // Asks for a new look-up. Called after a failed dial, since the destinations may have changed.
  virtual void refresh() {}
  [[nodiscard]] virtual bool resolving() const { return false; }
};

}  // namespace towline::target
