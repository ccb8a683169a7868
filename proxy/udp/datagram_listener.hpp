#pragma once

#include <map>

#include "proxy/route/listener_registry.hpp"
#include "proxy/udp/flows.hpp"

namespace towline::udp {

// A listening UDP socket. It gives each client a channel, and starts a flow with that.
class DatagramListener final : net::DatagramSocket::Callbacks {
 public:
  DatagramListener(Flows& flows, std::shared_ptr<route::RoutePort> port, std::uint16_t number)
      : flows_(flows), port_(std::move(port)), number_(number) {}
  DatagramListener(const DatagramListener&) = delete;
  DatagramListener& operator=(const DatagramListener&) = delete;
  // Ends its flows.
  ~DatagramListener();

  // Returns false if the registry has skipped the address.
  Result<bool> open(route::ListenerRegistry& registry, const route::ListenerRegistry::Request& request);
  void set_port(std::shared_ptr<route::RoutePort> port) { port_ = std::move(port); }
  // Null if that client has one already.
  std::unique_ptr<net::DatagramChannel> make_channel(const net::DatagramPeer& peer);

 private:
  class Channel;

  void on_messages(std::span<net::DatagramSocket::Message> messages, std::size_t lost) override;
  void deliver(const net::DatagramPeer& peer, net::Datagrams datagrams);

  Flows& flows_;
  std::shared_ptr<route::RoutePort> port_;  // may be a range
  std::uint16_t number_;
  std::shared_ptr<net::DatagramSocket> socket_;
  std::map<net::DatagramPeer, Channel*> channels_;
};

}  // namespace towline::udp
