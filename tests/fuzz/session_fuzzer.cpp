#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdlib>

#include "proxy/base/bytes.hpp"
#include "tests/fuzz/without_loop.hpp"
#include "tests/unit/simulated_streams.hpp"

namespace {

using namespace towline;
using namespace towline::test;

// A frame about `stream`, with offsets near those that the stream has reached.
void forge_frame(ByteReader& in, HealthyTunnel& tunnel, tunnel::StreamId stream, const Pair& victim) {
  const bool to_gateway = in.number<std::uint8_t>() % 2 == 0;
  const auto& user = to_gateway ? victim.client : victim.target;
  const auto near = [&in](std::uint64_t offset) { return offset + in.number<std::uint8_t>() - 2; };
  auto& session = to_gateway ? static_cast<tunnel::Session&>(tunnel.world.gateway.session) : tunnel.world.agent.session;
  if (in.number<std::uint8_t>() % 2 == 0) {
    const std::string bytes(std::size_t{in.number<std::uint16_t>()} * 5, '\x80');
    session.receive(tunnel::Data{.stream = stream, .offset = near(user.got.size()), .bytes = bytes});
    return;
  }
  session.receive(tunnel::Status{.stream = stream,
                                 .generation = in.number<std::uint8_t>() % 8U,
                                 .link = in.number<std::uint8_t>() % 2 == 0 ? tunnel::kSharedLink : 1'000'000,
                                 .sent = near(user.got.size()),
                                 .received = near(user.written),
                                 .flags = in.number<std::uint8_t>(),
                                 .limit = in.number<std::uint32_t>(),
                                 .window = in.number<std::uint16_t>()});
}

void act(ByteReader& in, HealthyTunnel& tunnel, Pair& victim) {
  auto& world = tunnel.world;
  const auto choice = in.number<std::uint8_t>();
  auto& pair = (choice & 0x80U) != 0 ? victim : *tunnel.pair;
  auto& user = (choice & 0x40U) != 0 ? pair.client : pair.target;
  switch (choice % 16) {
    case 0:
      world.cut_data_links();
      break;
    case 1:
      world.reset_every_link();
      break;
    case 2:
      world.cut_everything(0s);
      break;
    case 3:
      tunnel.wait(std::chrono::seconds(in.number<std::uint8_t>() % 8));
      break;
    case 4:
      user.reads = !user.reads;
      break;
    case 5:
      user.ends_last = false;
      break;
    case 6:
      user.aborts_before_end = !user.ended;
      break;
    case 7:
    case 8:
      forge_frame(in, tunnel, 2, victim);
      break;
    case 12:
      tunnel.upgrade((choice & 0x40U) != 0);
      break;
    case 9:
    case 10:
    case 11:
      if (!user.ended) user.out += random_text(world.rng, in.number<std::uint32_t>() % 400'000, true);
      break;
    default:
      tunnel.wait(SimulatedTunnel::kStep * (choice / 16));
  }
}

}  // namespace

// The input is a script for two streams: writes, pauses, half-closes, resets, cuts and upgrades, which move the streams
// between links, and forged frames about the second stream. The first must end as it would have without cuts and
// forgeries.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  static doctest::Context context;
  context.setAsDefaultForAssertsOutOfTestCases();
  context.setAssertHandler([](const doctest::AssertData& failed) {
    fmt::print(stderr, "{}:{}: {}\n", failed.m_file, failed.m_line, failed.m_expr);
    std::abort();
  });
  ByteReader in({reinterpret_cast<const char*>(data), size});
  HealthyTunnel tunnel(in.number<std::uint8_t>(), 1h);
  auto& victim = tunnel.add();
  tunnel.time_to_cross(victim);
  for (int count = 0; count < 64 && !in.rest().empty(); ++count) act(in, tunnel, victim);

  auto& [client, target, refused] = *tunnel.pair;
  client.reads = target.reads = true;
  client.ends_last = target.ends_last = false;
  for (const auto limit = tunnel.world.now + 5min; client.socket || target.socket; tunnel.step())
    REQUIRE(tunnel.world.now < limit);
  check_whole_or_reset(client, target);
  check_whole_or_reset(target, client);
  check_unharmed(client, target);
  check_unharmed(target, client);
  return 0;
}
