#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdlib>

#include "proxy/upgrade/handover.hpp"
#include "tests/fuzz/without_loop.hpp"
#include "tests/unit/simulated_tunnel.hpp"

namespace {

using namespace towline;
using namespace towline::test;

// Restores a session at one end, and uses its streams against a peer that knows none of them.
void run_session(const upgrade::saved::Session& saved, bool at_gateway) {
  SimulatedTunnel world(1, {});
  world.on_stream = [](tunnel::StreamId /*stream*/, auto /*refused*/) {};
  upgrade::RestoredSockets restored;
  upgrade::restore_session(at_gateway ? static_cast<tunnel::Session&>(world.gateway.session) : world.agent.session,
                           saved, restored);
  std::vector<std::unique_ptr<net::Socket>> sockets;
  for (const auto& stream : saved.streams) {
    if (auto socket = restored.take(stream.user)) sockets.push_back(std::move(socket));
  }
  for (std::string buffer(1000, 'x'); world.now < 2s; world.step()) {
    for (const auto& socket : sockets) {
      socket->read(buffer);
      socket->write(buffer);
    }
  }
}

}  // namespace

// The input is a handover. What decodes must encode to the same thing twice, and its sessions must be safe to run.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  const auto handover = upgrade::Handover::decode({reinterpret_cast<const char*>(data), size});
  if (!handover) return 0;
  const auto encoded = encoding_of(*handover);
  const auto again = upgrade::Handover::decode(encoded);
  if (!again || encoding_of(*again) != encoded) std::abort();
  for (const auto& stream : handover->relay.streams) upgrade::restore_hello(stream.hello).scan(small_hello());
  for (const auto& each : handover->tunnels.remote_agents) run_session(each.session, true);
  for (const auto& each : handover->tunnels.agents) run_session(each.session, false);
  return 0;
}
