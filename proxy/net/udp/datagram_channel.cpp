#include "proxy/net/udp/datagram_channel.hpp"

namespace towline::net {
namespace {

class SocketChannel final : public DatagramChannel, DatagramSocket::Callbacks {
 public:
  template <class Open>
  static Opened make(const Open& open) {
    auto channel = std::make_unique<SocketChannel>();
    DatagramSocket::Callbacks& callbacks = *channel;
    auto socket = open(callbacks);
    if (!socket) return std::unexpected(socket.error());
    channel->socket_ = std::move(*socket);
    return channel;
  }

  Sent send(Datagrams datagrams) override { return socket_->send(datagrams, nullptr); }
  void never_segment() override { socket_->never_segment(); }
  [[nodiscard]] std::optional<std::uint32_t> descriptor() const override { return socket_->descriptor(); }

 private:
  void on_messages(std::span<DatagramSocket::Message> messages, std::size_t lost) override {
    std::vector<std::string_view> datagrams;
    datagrams.reserve(messages.size());
    for (const auto& message : messages) message.append_datagrams_to(datagrams);
    deliver(datagrams, lost);
  }

  void on_error(Error error) override { report_closed(error.text()); }

  std::unique_ptr<DatagramSocket> socket_;
};

}  // namespace

DatagramChannel::Opened DatagramChannel::connect(event::Loop& loop, const Endpoint& to) {
  return SocketChannel::make([&](auto& callbacks) { return DatagramSocket::connect(loop, to, callbacks); });
}

DatagramChannel::Opened DatagramChannel::inherit(event::Loop& loop, int descriptor) {
  return SocketChannel::make([&](auto& callbacks) { return DatagramSocket::inherit(loop, descriptor, callbacks); });
}

}  // namespace towline::net
