#pragma once

#include "proxy/net/udp/datagram_socket.hpp"

namespace towline::net {

// Carries datagrams to and from one peer: over a socket of its own, a listener's socket, or a tunnel.
class DatagramChannel {
 public:
  class Callbacks {
   public:
    // `lost` more were dropped on the way in. The call must not destroy the channel.
    virtual void on_datagrams(Datagrams datagrams, std::size_t lost) = 0;
    // The channel carries no more, and may be destroyed. `fault` is empty if the peer is not to blame.
    virtual void on_closed(std::string_view fault) = 0;

   protected:
    ~Callbacks() = default;
  };

  using Opened = std::expected<std::unique_ptr<DatagramChannel>, Error>;

  // A channel with a UDP socket of its own.
  static Opened connect(event::Loop& loop, const Endpoint& to);
  static Opened inherit(event::Loop& loop, int descriptor);

  DatagramChannel() = default;
  DatagramChannel(const DatagramChannel&) = delete;
  DatagramChannel& operator=(const DatagramChannel&) = delete;
  virtual ~DatagramChannel() = default;

  void set_callbacks(Callbacks& callbacks) { callbacks_ = &callbacks; }
  // Runs no callback.
  virtual Sent send(Datagrams datagrams) = 0;
  // See DatagramSocket::never_segment().
  virtual void never_segment() {}
  // Sets what a tunnel's other end is told when the channel is destroyed.
  virtual void set_fault(std::string_view /*fault*/) {}
  // That of the channel's own socket, as DatagramSocket::descriptor().
  [[nodiscard]] virtual std::optional<std::uint32_t> descriptor() const { return std::nullopt; }

  // For whatever reads the peer's datagrams.
  void deliver(Datagrams datagrams, std::size_t lost = 0) {
    if (callbacks_ != nullptr) callbacks_->on_datagrams(datagrams, lost);
  }
  void report_closed(std::string_view fault) {
    if (callbacks_ != nullptr) callbacks_->on_closed(fault);
  }

 private:
  Callbacks* callbacks_ = nullptr;
};

}  // namespace towline::net
