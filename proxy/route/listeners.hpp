#pragma once

#include <map>

#include "proxy/net/listener_registry.hpp"
#include "proxy/route/route_table.hpp"

namespace towline::route {

// The listeners of a RouteTable's routes.
class Listeners {
 public:
  class Callbacks {
   public:
    // Whether the port may take no more clients now. If so, they wait in the system's queue until resume().
    virtual bool full(const RoutePort& port) = 0;
    // Receives an accepted client. A closing listener delivers its queued clients even when full() is true.
    virtual void on_client(const std::shared_ptr<RoutePort>& port, net::Listener::Client client) = 0;

   protected:
    ~Callbacks() = default;
  };

  Listeners(event::Loop& loop, net::ListenerRegistry& registry, Callbacks& owner);

  // Opens and closes listeners to match `table`. A listener that is in both tables stays open. On an error, the old set
  // is restored.
  Result<void> reconfigure(const RouteTable& table);
  void resume();
  void close();

  [[nodiscard]] bool empty() const { return open_.empty(); }

 private:
  struct ActiveListener {
    std::shared_ptr<RoutePort> port;  // a reload replaces it
    std::unique_ptr<net::Acceptor> acceptor;
    bool paused = false;
  };

  using ListenerMap = std::map<Endpoint, ActiveListener>;

  struct BindRequest {
    std::shared_ptr<RoutePort> port;
    config::Bind bind;
  };

  Result<void> open(ListenerMap& into, const BindRequest& request);
  Result<void> open_all(ListenerMap& into, const std::vector<BindRequest>& requests);
  [[nodiscard]] std::vector<Endpoint> conflicts_with(const Endpoint& at) const;
  void close(ListenerMap::iterator entry);
  [[nodiscard]] net::Acceptor::Options accept_options(ActiveListener& active);
  void pause(ActiveListener& active);

  net::ListenerRegistry& registry_;
  Callbacks& owner_;
  ListenerMap open_;
  std::vector<ActiveListener*> paused_;
  log::Throttle error_log_;
};

}  // namespace towline::route
