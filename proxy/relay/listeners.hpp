#pragma once

#include <map>
#include <variant>

#include "proxy/route/admission.hpp"
#include "proxy/route/listener_registry.hpp"
#include "proxy/route/route_table.hpp"
#include "proxy/udp/datagram_listener.hpp"

namespace towline::relay {

// The listeners of a RouteTable's routes.
class Listeners {
 public:
  struct Tcp {
    std::unique_ptr<route::Acceptor> acceptor;
    bool paused = false;
  };
  using Udp = std::unique_ptr<udp::DatagramListener>;

  struct ActiveListener {
    route::RoutePorts ports;  // a reload replaces them
    std::variant<Udp, Tcp> socket;
  };

  // Receives a TCP client of the port `number`. A listener that closes delivers its queue even if `admission` is full.
  using OnClient = std::function<void(const route::RoutePorts& ports, std::uint16_t number, net::Listener::Client)>;

  Listeners(event::Loop& loop, route::ListenerRegistry& registry, route::Admission& admission, udp::Flows& flows,
            OnClient on_client);

  // Opens and closes listeners to match `table`. A listener that is in both tables stays open. On an error, the old set
  // is restored.
  Result<void> reconfigure(const route::RouteTable& table);
  // Accepts again where clients were left in the system's queue.
  void resume();
  void close();

  [[nodiscard]] bool empty() const { return open_.empty(); }
  // Whether one of the ports of `map` is open on `address`.
  [[nodiscard]] bool has_any(const config::PortMap& map, const IpAddress& address) const;
  // The listener that a client reaches by dialling `at`. Null if there is none.
  [[nodiscard]] const ActiveListener* reached_at(const net::ListenAddress& at) const;
  // A channel to a UDP client. Null if no listener has the address that it dialled, or it has a channel already.
  [[nodiscard]] std::unique_ptr<net::DatagramChannel> make_channel(const Endpoint& peer, const Endpoint& dialled) const;

 private:
  using ListenerMap = std::map<net::ListenAddress, ActiveListener>;

  struct BindRequest {
    route::RoutePorts ports;
    bool optional = false;
  };
  using Requests = std::map<net::ListenAddress, BindRequest>;

  static Requests requests_of(const route::RouteTable& table);
  Result<void> open(ListenerMap& into, const net::ListenAddress& at, const BindRequest& request, Error& skipped);
  Result<void> open_all(ListenerMap& into, const Requests& requests);
  Result<void> replace(ListenerMap& fresh, const Requests& blocked);
  [[nodiscard]] std::vector<net::ListenAddress> conflicts_with(const net::ListenAddress& at) const;
  void close(ListenerMap::iterator entry);
  [[nodiscard]] route::Acceptor::Options accept_options(ActiveListener& active, std::uint16_t number);
  void pause(Tcp& tcp);

  route::ListenerRegistry& registry_;
  udp::Flows& flows_;
  route::Admission& admission_;
  OnClient on_client_;
  ListenerMap open_;
  std::vector<Tcp*> paused_;
  log::Throttle error_log_;
};

}  // namespace towline::relay
