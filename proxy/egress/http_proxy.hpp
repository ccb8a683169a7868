#pragma once

#include <optional>
#include <string>

#include "config/tunnel.hpp"

namespace towline::egress {

// An HTTP proxy through which an agent reaches its gateway, with CONNECT (RFC 9110, 9.3.6).
struct HttpProxy {
  // Picks the proxy from the values of HTTPS_PROXY and NO_PROXY. Returns nullopt if `gateway` is to be dialled
  // directly.
  static Result<std::optional<HttpProxy>> choose(std::string_view url, std::string_view exceptions,
                                                 const config::HostPort& gateway);
  static Result<std::optional<HttpProxy>> from_environment(const config::HostPort& gateway);

  config::HostPort address;
  std::string request;  // the CONNECT request, which may hold a password
};

}  // namespace towline::egress
