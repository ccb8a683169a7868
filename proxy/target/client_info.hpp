#pragma once

#include <string>

#include "proxy/base/ip.hpp"

namespace towline::target {

// For whom a target is dialled. With no ports, that is towline itself.
struct ClientInfo {
  // Version 2 of the PROXY protocol.
  [[nodiscard]] std::string proxy_header() const;

  Endpoint peer;
  Endpoint dialled;
  bool proxy_protocol = false;  // the target expects that header
};

}  // namespace towline::target
