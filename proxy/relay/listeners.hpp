#pragma once

#include <map>

#include "proxy/route/listener_registry.hpp"
#include "proxy/udp/datagram_listener.hpp"
#include "proxy/route/route_table.hpp"

namespace towline::route {

// The listeners of a RouteTable's routes.
class Listeners {
 public:
  class Callbacks {
   public:
    // Whether the listener may take no more clients now. If so, they wait in the system's queue until resume().
    virtual bool full(const RoutePorts& ports) = 0;
    // Receives a client of the port `number`. A closing listener delivers its queued clients even when full() is true.
    virtual void on_client(const RoutePorts& ports, std::uint16_t number, net::Listener::Client client) = 0;

   protected:
    ~Callbacks() = default;
  };

  // It has an acceptor for TCP, and `datagrams` for UDP.
  struct ActiveListener {
    RoutePorts ports;  // a reload replaces them
    std::unique_ptr<net::Acceptor> acceptor;
    std::unique_ptr<DatagramListener> datagrams;
    bool paused = false;
  };

  Listeners(event::Loop& loop, net::ListenerRegistry& registry, Flows& flows, Callbacks& owner);

  // Opens and closes listeners to match `table`. A listener that is in both tables stays open. On an error, the old set
  // is restored.
  Result<void> reconfigure(const RouteTable& table);
  void resume();
  void close();

  [[nodiscard]] bool empty() const { return open_.empty(); }
  // Whether one of the ports of `map` is open on `address`.
  [[nodiscard]] bool has_any(const config::PortMap& map, const IpAddress& address) const;
  // The listener that a client reaches by dialling `at`. Null if there is none.
  [[nodiscard]] const ActiveListener* reached_at(const net::ListenAddress& at) const;

 private:
  using ListenerMap = std::map<net::ListenAddress, ActiveListener>;

  struct BindRequest {
    RoutePorts ports;
    bool optional = false;
  };
  using Requests = std::map<net::ListenAddress, BindRequest>;

  static Requests requests_of(const RouteTable& table);
  Result<void> open(ListenerMap& into, const net::ListenAddress& at, const BindRequest& request, Error& skipped);
  Result<void> open_all(ListenerMap& into, const Requests& requests);
  Result<void> replace(ListenerMap& fresh, const Requests& blocked);
  [[nodiscard]] std::vector<net::ListenAddress> conflicts_with(const net::ListenAddress& at) const;
  void close(ListenerMap::iterator entry);
  [[nodiscard]] net::Acceptor::Options accept_options(ActiveListener& active, std::uint16_t number);
  void pause(ActiveListener& active);

  net::ListenerRegistry& registry_;
  Flows& flows_;
  Callbacks& owner_;
  ListenerMap open_;
  std::vector<ActiveListener*> paused_;
  log::Throttle error_log_;
};

}  // namespace towline::route
