#pragma once

#include <string>
#include <tuple>

#include "proxy/base/ip.hpp"

namespace towline::target {

// The client for which a target is dialled. The ports are zero when towline dials for itself, as in a health check.
struct ClientInfo {
  static auto fields(auto& r) { return std::tie(r.peer, r.dialled, r.proxy_protocol); }
  // The PROXY protocol v2 header that describes this client.
  [[nodiscard]] std::string proxy_header() const;

  Endpoint peer;
  Endpoint dialled;
  bool proxy_protocol = false;  // the target expects that header
};

}  // namespace towline::target
