#pragma once

#include <functional>
#include <list>

#include "proxy/net/listen_address.hpp"
#include "proxy/net/tcp/listener.hpp"
#include "proxy/route/client_counts.hpp"
#include "proxy/route/route_port.hpp"
#include "proxy/stream/saved_relay.hpp"

namespace towline::route {

// Holds the clients of ports that are routed by name, until their TLS hello tells which route takes them.
class NameRouter {
 public:
  struct Routed {
    std::shared_ptr<RoutePort> port;  // null if no route takes the client
    net::Listener::Client client;
    std::string received;
  };

  // A waiting client counts in `connections`.
  NameRouter(event::Loop& loop, ClientCounts& connections, std::function<void(Routed)> on_routed)
      : loop_(loop), connections_(connections), on_routed_(std::move(on_routed)), unknown_log_(loop) {}

  // `number` is the port that the client has dialled. `received` is what it sent before an upgrade.
  void add(RoutePorts ports, std::uint16_t number, net::Listener::Client client, std::string_view received = {});
  // Gives each client the routes that `find` has for the address that it dialled, or gives it up if that is null.
  void reconfigure(const std::function<const RoutePorts*(const net::ListenAddress&)>& find);
  // Passes every client on without a route.
  void give_up_all();
  std::vector<SavedUnrouted> save(std::vector<net::SavedSocket>& sockets) const;
  [[nodiscard]] std::size_t size() const { return waiting_.size(); }

 private:
  struct Waiting final : net::SocketCallbacks {
    Waiting(NameRouter& router, RoutePorts routes, std::uint16_t dialled, net::Listener::Client accepted)
        : owner(router),
          ports(std::move(routes)),
          number(dialled),
          client(std::move(accepted)),
          connection(router.connections_.take(client.peer.address)),
          place(router.places_.take(client.peer.address)),
          timer(router.loop_, [this] { owner.read(*this, true); }) {}
    void on_ready() override { owner.read(*this, false); }

    NameRouter& owner;
    RoutePorts ports;
    std::uint16_t number;
    net::Listener::Client client;
    Permit connection;
    Permit place;
    event::Timer timer;
    tls::HelloInspector hello;
    std::string received;
  };

  static void take(Waiting& waiting, std::string_view bytes);
  void read(Waiting& waiting, bool timed_out);
  void route(Waiting& waiting);
  void refuse(Waiting& waiting, std::string_view why);
  void pass_on(Waiting& waiting, std::shared_ptr<RoutePort> port);

  event::Loop& loop_;
  ClientCounts& connections_;
  ClientCounts places_;  // in `waiting_`
  std::function<void(Routed)> on_routed_;
  std::list<Waiting> waiting_;  // oldest first
  log::Throttle unknown_log_;
};

}  // namespace towline::route
