#pragma once

#include "proxy/egress/proxy.hpp"

namespace towline::egress {

// The longest user or password that SOCKS 5 can carry.
constexpr std::size_t kMaxSocksField = 255;

// The CONNECT request (RFC 9110, 9.3.6). It may hold a password.
std::string connect_request(const Proxy& proxy, const config::HostPort& server);

}  // namespace towline::egress
