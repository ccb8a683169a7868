#include "config/health.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxPath = 1024;
constexpr Duration kMinInterval{100};

}  // namespace

std::string HealthConfig::text() const {
  return kind == Kind::https ? "https:" + path : kHealthKinds.at(static_cast<std::size_t>(kind));
}

Result<HealthConfig> parse_health(std::string_view text) {
  const auto end = std::min(text.find_first_of(":/ "), text.size());
  const auto* kind = std::ranges::find(kHealthKinds, text.starts_with('/') ? "https" : lower(text.substr(0, end)));
  const auto path = trim(text.substr(end + (text.substr(end).starts_with(':') ? 1 : 0)));
  HealthConfig health{.kind = static_cast<HealthConfig::Kind>(kind - kHealthKinds.begin())};
  if (kind != kHealthKinds.end() && path.empty()) return health;
  if (health.kind == HealthConfig::Kind::https && path.starts_with('/') && !path.starts_with("//") &&
      path.size() <= kMaxPath && std::ranges::all_of(path, [](char c) { return c > ' ' && c <= '~'; })) {
    health.path = path;
    return health;
  }
  return problem(fmt::format("{} is not a health check", quote(text)),
                 "Write off, tcp, tls, https or https:/PATH, such as https:/readyz.");
}

Result<Duration> parse_health_interval(std::string_view text) {
  const auto interval = parse_duration(text);
  if (!interval || *interval >= kMinInterval) return interval;
  return problem(fmt::format("{} is too short", quote(text)),
                 fmt::format("Give at least {}.", duration_text(kMinInterval)));
}

}  // namespace towline::config
