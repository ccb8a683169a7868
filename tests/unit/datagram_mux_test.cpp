#include <doctest/doctest.h>

#include "proxy/tunnel/protocol/datagram_mux.hpp"

using namespace towline;
using namespace towline::tunnel;

namespace {

// An agent's mux with flow 1, and the sizes of the datagrams that it has delivered.
struct MuxedFlow final : net::DatagramChannel::Callbacks {
  MuxedFlow() {
    mux.set_connected(true);
    channel->set_callbacks(*this);
  }

  void on_datagrams(net::Datagrams datagrams, std::size_t /*lost*/) override { sizes.push_back(datagrams[0].size()); }
  void on_closed(std::string_view /*fault*/) override { channel.reset(); }

  std::size_t drain() {
    std::size_t frames = 0;
    while (mux.has_queued()) mux.send_some([&](const Frame& /*frame*/) { ++frames; });
    return frames;
  }

  static OpenFlow first() {
    OpenFlow open;
    open.flow = 1;
    return open;
  }

  DatagramMux mux{false, [] {}};
  std::unique_ptr<net::DatagramChannel> channel = mux.add(first());
  std::vector<std::size_t> sizes;
};

}  // namespace

TEST_CASE("a datagram that never ends, or whose link is lost half way, spoils no other") {
  MuxedFlow flow;
  const std::string part(10'000, 'x');
  for (int count = 0; count < 100; ++count) flow.mux.receive(Datagram{.flow = 1, .more = true, .bytes = part});
  flow.mux.receive(Datagram{.flow = 1, .more = false, .bytes = part});
  flow.mux.receive(Datagram{.flow = 1, .more = true, .bytes = part});
  flow.mux.set_connected(true);
  flow.mux.receive(Datagram{.flow = 1, .more = true, .bytes = part});
  flow.mux.receive(Datagram{.flow = 1, .more = false, .bytes = "end"});
  CHECK(flow.sizes == std::vector<std::size_t>{10'003});
}

TEST_CASE("a peer that reads nothing cannot make the answers to its datagrams pile up") {
  MuxedFlow flow;
  for (FlowId unknown = 2; unknown < 100'000; ++unknown)
    flow.mux.receive(Datagram{.flow = unknown, .more = false, .bytes = ""});
  const std::string_view reply = "reply";
  CHECK(flow.channel->send({&reply, 1}).datagrams == 0);
  CHECK(flow.drain() <= 2048);
  CHECK(flow.channel->send({&reply, 1}).datagrams == 1);
  flow.mux.receive(CloseFlow{.flow = 1, .fault = ""});
  CHECK(flow.channel == nullptr);
  CHECK(flow.drain() == 1);
}
