#pragma once

#include "config/config.hpp"

// How the rows of settings() read their values, where no type has a parser of its own. An error does not say where
// the value came from; the caller adds that.
namespace towline::config {

Result<bool> parse_switch(std::string_view text);
// Any text but an empty one.
Result<std::string> parse_text(std::string_view text);
Result<std::size_t> parse_connections(std::string_view text);
Result<std::string> parse_congestion(std::string_view text);
Result<std::string> parse_route_name(std::string_view text);

Result<void> store_gateway_address(const RawValue& value, ListenConfig& gateway);
Result<void> store_metrics_address(const RawValue& value, Config& config);

// Each adds one item of a list to the route.
Result<void> add_target(const RawValue& item, RouteConfig& route);
Result<void> add_port(const RawValue& item, RouteConfig& route);
Result<void> add_preset(const RawValue& item, RouteConfig& route);
Result<void> add_bind(const RawValue& item, RouteConfig& route);
Result<void> add_allow(const RawValue& item, RouteConfig& route);

// The wildcard addresses of both families.
std::vector<Bind> every_address();
// Whether listening on `a` takes `b` too.
inline bool covers(const IpAddress& a, const IpAddress& b) {
  return a == b || a == b.wildcard();
}

}  // namespace towline::config
