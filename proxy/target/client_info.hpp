#pragma once

#include <string>
#include <tuple>

#include "proxy/base/duration.hpp"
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

// The UDP flow for which a channel to a target is opened.
struct FlowInfo {
  std::uint64_t id = 0;
  ClientInfo client;
  Duration timeout{0};
  bool one_way = false;  // it carries VXLAN for many clients, and replies are dropped
};

}  // namespace towline::target
