#pragma once

#include "config/config.hpp"
#include "proxy/egress/http_proxy.hpp"
#include "proxy/tunnel/enrolment/state.hpp"

namespace towline::tunnel {

// One gateway that one agent route serves.
struct GatewayBinding {
  std::size_t route = 0;  // its place in the Config
  Enrolment enrolment;
  std::optional<egress::HttpProxy> proxy;
  bool created = false;
  bool changed = false;  // it must be written before it is used, so that no crash loses a key that was enrolled
};

// Reads the Config's tokens, and matches them with what is `stored`. It writes nothing. Token files are looked for
// from `base`.
Result<std::vector<GatewayBinding>> find_bindings(const config::Config& config, const std::vector<Enrolment>& stored,
                                                  const std::filesystem::path& base);

}  // namespace towline::tunnel
