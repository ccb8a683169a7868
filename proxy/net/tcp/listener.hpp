#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>

#include "proxy/net/socket.hpp"

namespace towline::net {

// A listening socket of one address family. Clients wait in the system's queue until they are accepted.
class Listener {
 public:
  struct Client {
    std::unique_ptr<Socket> socket;
    Endpoint peer;
    IpAddress dialled;  // the local address that the client connected to
  };

  // Starts to listen, and calls on_ready() when a client arrives. That must accept until `would_block`, or arrange its
  // own retry.
  static std::expected<std::unique_ptr<Listener>, Error> open(event::Loop& loop, const Endpoint& at, bool reuse_port,
                                                              SocketCallbacks& callbacks);
  // As open(), but with the listener that an upgrade has passed on. It takes ownership of `descriptor`.
  static std::expected<std::unique_ptr<Listener>, Error> inherit(event::Loop& loop, int descriptor, bool reuse_port,
                                                                 SocketCallbacks& callbacks);
  static bool can_share_ports();
  // This platform's advice for an error from open(), or an empty string. `bind` is the user's name for the address
  // setting.
  static std::string advice(Error error, const Endpoint& at, std::string_view bind);

  virtual ~Listener() = default;
  virtual std::expected<Client, Error> accept() = 0;
  // Calls on_ready() in the next iteration.
  virtual void yield() = 0;
  // Sets whether another listener of this user may open on the same port, and returns the previous setting.
  virtual bool share_port(bool /*shared*/) { return false; }
  // The address, with the port that the system chose if 0 was asked for.
  [[nodiscard]] virtual Endpoint endpoint() const = 0;
  // The descriptor that an upgrade passes on, where the system can.
  [[nodiscard]] virtual std::optional<std::uint32_t> descriptor() const { return std::nullopt; }
};

}  // namespace towline::net
