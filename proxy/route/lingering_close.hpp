#pragma once

#include <list>
#include <memory>

#include "proxy/event/timer.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/pump/loop_resources.hpp"
#include "tls/client_hello.hpp"

namespace towline::route {

// Ends clients that have received nothing. A TLS or silent one gets a FIN, because `juju bootstrap` takes a reset
// as fatal. Closing a socket with unread bytes also sends a reset, so each is drained for a moment. A client that
// turns out to speak something else has lost bytes, and is reset.
class Farewells {
 public:
  // `on_empty` is called whenever the last client has gone.
  Farewells(pump::Workspace& workspace, std::size_t most, io::Task on_empty);

  // `hello` has seen all that was read from the client.
  void add(std::unique_ptr<io::Socket> client, const tls::HelloScanner& hello);
  void close_all();
  [[nodiscard]] bool empty() const { return clients_.empty(); }

 private:
  struct Client final : io::Observer {
    Client(Farewells& list, std::unique_ptr<io::Socket> leaving, const tls::HelloScanner& seen, Duration until)
        : owner(list), socket(std::move(leaving)), hello(seen), deadline(until) {}
    void on_ready() override;

    Farewells& owner;
    std::unique_ptr<io::Socket> socket;
    tls::HelloScanner hello;
    Duration deadline;
  };

  bool drain(Client& client);
  void close(Client& client);
  void expire();

  pump::Workspace& workspace_;
  std::size_t most_;
  io::Task on_empty_;
  io::Timer timer_;
  std::list<Client> clients_;  // oldest first
};

}  // namespace towline::route
