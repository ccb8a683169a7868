#pragma once

#include "config/config.hpp"
#include "proxy/base/text.hpp"

// The part of validate() that looks at one route, and what the rest shares with it.
namespace towline::config {

constexpr std::size_t kMaxList = 4096;

Result<RouteConfig> validate_route(const RawRoute& settings);

Result<bool> parse_switch(std::string_view text);
Result<std::vector<Bind>> parse_bind(std::string_view text);
// Whether listening on `a` takes `b` too.
inline bool covers(const IpAddress& a, const IpAddress& b) {
  return a == b || a == b.wildcard();
}

inline std::unexpected<Problem> with_origin(const std::string& origin, const Problem& found) {
  return problem(located(origin, found.what), found.fix);
}

template <class T, class Parse>
Result<void> read(const std::optional<RawValue>& setting, T& out, Parse parse) {
  if (!setting) return {};
  auto value = parse(trim(setting->text));
  if (!value) return with_origin(setting->origin, value.error());
  out = *value;
  return {};
}

}  // namespace towline::config
