#include "proxy/udp/datagram_listener.hpp"

#include "proxy/udp/vxlan.hpp"

namespace towline::udp {
namespace {

// VXLAN has a new source port for each inner flow. Those are spread over this many sockets, so that the target can
// still share its work among cores.
constexpr std::uint16_t kVxlanSockets = 4;

}  // namespace

class DatagramListener::Channel final : public net::DatagramChannel {
 public:
  Channel(DatagramListener& listener, const net::DatagramPeer& peer) : listener_(listener), peer_(peer) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() override { listener_.channels_.erase(peer_); }

  net::Sent send(net::Datagrams datagrams) override { return listener_.socket_->send(datagrams, &peer_); }

 private:
  DatagramListener& listener_;
  net::DatagramPeer peer_;
};

DatagramListener::~DatagramListener() {
  // A flow destroys its channel when that closes.
  while (!channels_.empty()) channels_.begin()->second->report_closed("");
}

Result<bool> DatagramListener::open(route::ListenerRegistry& registry,
                                    const route::ListenerRegistry::Request& request) {
  auto socket = registry.open_udp(request, *this);
  if (!socket) return std::unexpected(socket.error());
  socket_ = std::move(*socket);
  return socket_ != nullptr;
}

std::unique_ptr<net::DatagramChannel> DatagramListener::make_channel(const net::DatagramPeer& peer) {
  if (channels_.contains(peer)) return nullptr;
  auto channel = std::make_unique<Channel>(*this, peer);
  channels_.emplace(peer, channel.get());
  return channel;
}

void DatagramListener::on_messages(std::span<net::DatagramSocket::Message> messages, std::size_t lost) {
  port_->counters().datagrams.dropped += lost;
  const bool vxlan = port_->map().protocol == config::Protocol::vxlan;
  std::size_t admitted = 0;
  for (auto& message : messages) {
    auto& remote = message.peer.remote;
    if (!port_->admit(remote.address, message.datagram_count())) continue;
    if (vxlan)
      remote = {.address = remote.address.wildcard(), .port = static_cast<std::uint16_t>(remote.port % kVxlanSockets)};
    messages[admitted++] = message;
  }
  messages = messages.first(admitted);
  std::vector<std::string_view> datagrams;
  datagrams.reserve(messages.size());
  VxlanOffload offload;
  // Each client's datagrams are passed on together, in their order, so that they take one system call.
  while (!messages.empty()) {
    const auto peer = messages.front().peer;
    std::size_t others = 0;
    datagrams.clear();
    for (const auto& message : messages) {
      if (message.peer == peer) {
        message.append_datagrams_to(datagrams);
      } else {
        messages[others++] = message;
      }
    }
    messages = messages.first(others);
    if (vxlan) offload.finish(datagrams);
    deliver(peer, datagrams);
  }
}

void DatagramListener::deliver(const net::DatagramPeer& peer, net::Datagrams datagrams) {
  auto found = channels_.find(peer);
  if (found == channels_.end()) {
    const target::FlowInfo flow{.client = {.peer = peer.remote, .dialled = {.address = peer.local, .port = number_}},
                                .timeout = port_->route().udp_timeout};
    flows_.start(port_->for_port(number_), make_channel(peer), flow);
    found = channels_.find(peer);
  }
  if (found == channels_.end()) {
    port_->counters().datagrams.dropped += datagrams.size();
  } else {
    found->second->deliver(datagrams);
  }
}

}  // namespace towline::udp
