#include "proxy/cli/report.hpp"
#include "proxy/io/process.hpp"
#include "proxy/io/stop_signals.hpp"
#include "proxy/route/relay.hpp"

namespace towline::cli {

Exit serve(const Invocation& invocation) {
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto made = io::Loop::create();
  if (!made) return fail(Exit::failure, made.error(), invocation.log);
  auto& loop = **made;

  route::Table table(loop, *config);
  if (const auto sound = table.check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);
  route::Relay relay(loop, *config, table, io::free_descriptors());
  const io::StopSignals signals(loop, [&] { relay.stop(); });
  if (const auto bound = relay.listen(); !bound) return fail(Exit::failure, bound.error(), invocation.log);
  loop.run();
  return Exit::success;
}

}  // namespace towline::cli
