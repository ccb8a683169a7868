#pragma once

#include <memory>

#include "proxy/event/timer.hpp"
#include "proxy/pump/resources.hpp"
#include "tls/client_hello.hpp"

namespace towline::stream {

// The last stage of a client that has received nothing. A TLS or silent one gets a FIN, because `juju bootstrap` takes
// a reset as fatal. Closing a socket with unread bytes also sends a reset, so its input is discarded for a moment. A
// client that turns out to speak something else has lost bytes, and is reset.
class Lingering final : net::SocketCallbacks {
 public:
  // `hello` has seen all that was read from the client. `on_closed` must not destroy the Lingering.
  Lingering(pump::Resources& resources, std::unique_ptr<net::Socket> client, tls::HelloInspector& hello,
            event::Task on_closed);

  void start();
  void close();

 private:
  template <class>
  friend struct upgrade::Conversion;

  void on_ready() override;
  bool discard_input();

  pump::Resources& resources_;
  std::unique_ptr<net::Socket> client_;
  tls::HelloInspector& hello_;
  event::Task on_closed_;
  event::Timer timer_;
};

}  // namespace towline::stream
