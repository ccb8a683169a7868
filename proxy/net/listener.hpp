#pragma once

#include <expected>
#include <memory>
#include <string>

#include "proxy/net/socket.hpp"

namespace towline::net {

// A listening socket of one address family. Clients wait in the system's queue until they are accepted.
class Listener {
 public:
  struct Client {
    std::unique_ptr<Socket> socket;
    Endpoint peer;
    IpAddress dialled;  // the address of this host that it reached
  };

  // The observer is called when a client arrives. It must accept until `would_block`, or come back by itself.
  static std::expected<std::unique_ptr<Listener>, Error> open(event::Loop& loop, const Endpoint& at, bool reuse_port,
                                                              SocketCallbacks& callbacks);
  static bool can_share_ports();
  // What to do on this platform about an error of open(), or nothing. `bind` is how the user spells that setting.
  static std::string advice(Error error, const Endpoint& at, std::string_view bind);

  virtual ~Listener() = default;
  virtual std::expected<Client, Error> accept() = 0;
  // Has the observer called in the next turn.
  virtual void yield() = 0;
  // The address, with the port that the system chose if 0 was asked for.
  [[nodiscard]] virtual Endpoint endpoint() const = 0;
};

}  // namespace towline::net
