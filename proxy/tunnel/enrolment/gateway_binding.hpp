#pragma once

#include "config/config.hpp"
#include "proxy/egress/proxy.hpp"
#include "proxy/tunnel/enrolment/state.hpp"

namespace towline::tunnel {

// Binds an agent route to one gateway that it serves.
struct GatewayBinding {
  std::size_t route = 0;  // index into Config::routes
  Enrolment enrolment;
  std::optional<egress::Proxy> proxy;
  bool created = false;
  bool changed = false;  // write `enrolment` before using it, so that no crash loses an enrolled key
};

// Reads the Config's tokens and matches them with the `stored` enrolments. It writes nothing. Relative paths of token
// files start at `base`.
Result<std::vector<GatewayBinding>> find_bindings(const config::Config& config, const std::vector<Enrolment>& stored,
                                                  const std::filesystem::path& base);

}  // namespace towline::tunnel
