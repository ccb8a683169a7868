#pragma once

#include <functional>

#include "proxy/event/timer.hpp"
#include "proxy/net/tcp/listener.hpp"

namespace towline::route {

class ListenerRegistry;

// A listener with its accept loop. ListenerRegistry makes them.
class Acceptor final : net::SocketCallbacks {
 public:
  // None of the callbacks may destroy the Acceptor.
  struct Options {
    int batch = 1;  // most accepts per iteration of the loop, so that many new clients delay no open stream
    Duration pause_after_error{100};
    std::function<void(net::Listener::Client)> on_client;
    std::function<void(Error)> on_error = nullptr;
    // Called before each accept. After it returns false, clients wait in the system's queue until resume().
    std::function<bool()> may_accept = nullptr;
  };

  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  void resume() { listener_->yield(); }
  // Accepts the waiting clients without asking `may_accept`. Closing the listener would reset them.
  void accept_waiting();
  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] net::Listener& listener() const { return *listener_; }

 private:
  friend class ListenerRegistry;

  static constexpr int kAcceptsAtClose = 4096;  // a bound, since clients may keep coming

  Acceptor(event::Loop& loop, ListenerRegistry& registry, const Endpoint& endpoint, Options options);
  void on_ready() override;

  ListenerRegistry& registry_;
  Endpoint endpoint_;
  Options options_;
  std::unique_ptr<net::Listener> listener_;
  event::Timer pause_;
};

}  // namespace towline::route
