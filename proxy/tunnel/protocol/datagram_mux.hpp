#pragma once

#include <deque>
#include <functional>
#include <map>

#include "proxy/net/udp/datagram_channel.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// Carries the UDP flows of one session in frames on its control link. Its frames wait in a bounded queue, so that a
// link that is behind drops datagrams and does not keep the streams waiting.
class DatagramMux {
 public:
  // `wake` is called when a frame has been queued. The gateway's mux `announces` its flows.
  DatagramMux(bool announces, std::function<void()> wake) : announces_(announces), wake_(std::move(wake)) {}
  DatagramMux(const DatagramMux&) = delete;
  DatagramMux& operator=(const DatagramMux&) = delete;
  ~DatagramMux();

  // Null if the flow exists.
  std::unique_ptr<net::DatagramChannel> add(const OpenFlow& open);
  void receive(const Datagram& datagram);
  void receive(const CloseFlow& close_flow);
  // Call whenever the control link changes. What was queued for the old one is dropped.
  void set_connected(bool connected);
  void close_all();

  [[nodiscard]] bool has_queued() const { return !queue_.empty(); }
  // Passes about as much to `send` as one Data frame holds.
  void send_some(const std::function<void(const Frame&)>& send);

  [[nodiscard]] std::vector<std::pair<OpenFlow, const net::DatagramChannel*>> flows() const;

 private:
  class Channel;

  struct Queued {
    Frame frame;
    std::string bytes;  // of a Datagram
  };

  net::Sent send(Channel& channel, net::Datagrams datagrams);
  [[nodiscard]] bool has_room() const;
  void queue(Frame frame, std::string_view bytes = {});
  void close(FlowId flow, std::string_view fault);

  bool announces_;
  std::function<void()> wake_;
  std::map<FlowId, Channel*> channels_;
  std::deque<Queued> queue_;
  std::size_t queued_bytes_ = 0;
  std::string parts_;  // of the datagram that is arriving
  std::uint64_t logins_ = 0;
  bool connected_ = false;
};

}  // namespace towline::tunnel
