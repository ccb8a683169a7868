#include "config/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/route/summary.hpp"
#include "proxy/route/table.hpp"

namespace towline::cli {

Exit check(const Invocation& invocation) {
  const auto config = load_config(invocation);
  if (!config) return fail(Exit::bad_input, config.error(), invocation.log);
  const auto loop = io::Loop::create();
  if (!loop) return fail(Exit::failure, loop.error(), invocation.log);
  route::Table table(**loop, *config);
  if (const auto sound = table.check(); !sound) return fail(Exit::bad_input, sound.error(), invocation.log);

  const auto most = config->max_connections;
  std::string text;
  for (const auto& route : config->routes) {
    std::vector<config::IpAddress> addresses;
    addresses.reserve(route.binds.size());
    for (const auto& bind : route.binds) addresses.push_back(bind.address);
    for (const auto& line : route::summarise(route, addresses, table.this_host())) text += line + "\n";
    text += "\n";
  }
  return print(fmt::format("{}valid: splice {}, max_connections {}, drain {}\n", text, config->splice ? "on" : "off",
                           most ? std::to_string(*most) : "by descriptor limit", config::duration_text(config->drain)));
}

}  // namespace towline::cli
