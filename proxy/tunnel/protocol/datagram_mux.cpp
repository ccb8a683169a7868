#include "proxy/tunnel/protocol/datagram_mux.hpp"

namespace towline::tunnel {
namespace {

// Enough for the burst that one iteration of the loop reads. On a slow link, it is what a datagram can wait behind.
constexpr std::size_t kMaxQueuedBytes = std::size_t{256} * 1024;
constexpr std::size_t kQueuedFrameCost = 128;

}  // namespace

class DatagramMux::Channel final : public net::DatagramChannel {
 public:
  Channel(DatagramMux& owner, const OpenFlow& flow) : mux(&owner), open(flow) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // If the frame is dropped, the other end learns of it with its next datagram, or by its timeout.
  ~Channel() override {
    if (mux == nullptr) return;
    mux->channels_.erase(open.flow);
    if (mux->has_room()) mux->queue(CloseFlow{.flow = open.flow, .fault = fault_});
  }

  net::Sent send(net::Datagrams datagrams) override {
    return mux == nullptr ? net::Sent() : mux->send(*this, datagrams);
  }
  void set_fault(std::string_view fault) override { fault_ = fault.substr(0, kMaxFault); }

  static constexpr std::size_t kMaxFault = 256;

  DatagramMux* mux;  // null once the flow is closed
  OpenFlow open;
  std::uint64_t announced_in = 0;  // the login after which the last OpenFlow was sent

 private:
  std::string fault_;
};

DatagramMux::~DatagramMux() {
  for (auto& [flow, channel] : channels_) channel->mux = nullptr;
}

std::unique_ptr<net::DatagramChannel> DatagramMux::add(const OpenFlow& open) {
  if (channels_.contains(open.flow)) return nullptr;
  auto channel = std::make_unique<Channel>(*this, open);
  channels_.emplace(open.flow, channel.get());
  return channel;
}

bool DatagramMux::has_room() const {
  return connected_ && queued_bytes_ < kMaxQueuedBytes;
}

void DatagramMux::queue(Frame frame, std::string_view bytes) {
  queue_.push_back({.frame = std::move(frame), .bytes = std::string(bytes)});
  queued_bytes_ += kQueuedFrameCost + bytes.size();
  wake_();
}

net::Sent DatagramMux::send(Channel& channel, net::Datagrams datagrams) {
  net::Sent sent;
  for (auto rest : datagrams) {
    if (!has_room()) break;
    if (announces_ && std::exchange(channel.announced_in, logins_) != logins_) queue(channel.open);
    ++sent.datagrams;
    sent.bytes += rest.size();
    do {
      const auto part = rest.substr(0, Data::kMaxBytes);
      rest.remove_prefix(part.size());
      queue(Datagram{.flow = channel.open.flow, .more = !rest.empty(), .bytes = {}}, part);
    } while (!rest.empty());
  }
  return sent;
}

void DatagramMux::send_some(const std::function<void(const Frame&)>& send) {
  for (std::size_t cost = 0; !queue_.empty() && cost < Data::kMaxBytes; queue_.pop_front()) {
    auto& [frame, bytes] = queue_.front();
    if (auto* datagram = std::get_if<Datagram>(&frame)) datagram->bytes = bytes;
    send(frame);
    cost += kQueuedFrameCost + bytes.size();
    queued_bytes_ -= kQueuedFrameCost + bytes.size();
  }
}

void DatagramMux::receive(const Datagram& datagram) {
  auto bytes = datagram.bytes;
  if (datagram.more || !parts_.empty()) {
    if (parts_.size() <= net::kMaxDatagram) parts_ += bytes;
    if (datagram.more) return;
    bytes = parts_;
  }
  if (const auto found = channels_.find(datagram.flow); found == channels_.end()) {
    if (has_room()) queue(CloseFlow{.flow = datagram.flow, .fault = ""});
  } else if (bytes.size() <= net::kMaxDatagram) {
    found->second->deliver({&bytes, 1});
  }
  parts_.clear();
}

void DatagramMux::receive(const CloseFlow& close_flow) {
  close(close_flow.flow, std::string_view(close_flow.fault).substr(0, Channel::kMaxFault));
}

void DatagramMux::close(FlowId flow, std::string_view fault) {
  if (const auto entry = channels_.extract(flow)) {
    entry.mapped()->mux = nullptr;
    entry.mapped()->report_closed(fault);
  }
}

void DatagramMux::set_connected(bool connected) {
  connected_ = connected;
  ++logins_;
  queue_.clear();
  queued_bytes_ = 0;
  parts_.clear();
}

void DatagramMux::close_all() {
  set_connected(false);
  while (!channels_.empty()) close(channels_.begin()->first, "");
}

std::vector<std::pair<OpenFlow, const net::DatagramChannel*>> DatagramMux::flows() const {
  std::vector<std::pair<OpenFlow, const net::DatagramChannel*>> all;
  all.reserve(channels_.size());
  for (const auto& [flow, channel] : channels_) all.emplace_back(channel->open, channel);
  return all;
}

}  // namespace towline::tunnel
