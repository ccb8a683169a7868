#pragma once

#include <list>
#include <memory>

#include "proxy/event/timer.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/pump/loop_resources.hpp"
#include "proxy/stream/saved_relay.hpp"

namespace towline::route {

// Ends clients that have received nothing. A TLS or silent one gets a FIN, because `juju bootstrap` takes a reset
// as fatal. Closing a socket with unread bytes also sends a reset, so each is drained for a moment. A client that
// turns out to speak something else has lost bytes, and is reset.
class LingeringClose {
 public:
  // `on_empty` is called whenever the last client has gone.
  LingeringClose(pump::LoopResources& resources, std::size_t limit, event::Task on_empty);

  // `hello` has seen all that was read from the client.
  void add(std::unique_ptr<net::Socket> client, const tls::HelloInspector& hello);
  void close_all();
  std::vector<SavedLingering> save(std::vector<net::SavedSocket>& sockets) const;
  [[nodiscard]] bool empty() const { return clients_.empty(); }

 private:
  struct Client final : net::SocketCallbacks {
    Client(LingeringClose& list, std::unique_ptr<net::Socket> leaving, const tls::HelloInspector& seen, Duration until)
        : owner(list), socket(std::move(leaving)), hello(seen), deadline(until) {}
    void on_ready() override;

    LingeringClose& owner;
    std::unique_ptr<net::Socket> socket;
    tls::HelloInspector hello;
    Duration deadline;
  };

  bool discard_input(Client& client);
  void close(Client& client);
  void expire();

  pump::LoopResources& resources_;
  std::size_t max_;
  event::Task on_empty_;
  event::Timer timer_;
  std::list<Client> clients_;  // oldest first
};

}  // namespace towline::route
