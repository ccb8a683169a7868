#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "proxy/base/duration.hpp"

namespace towline::config {

// In the order of HealthConfig::Kind.
inline constexpr std::array kHealthKinds{"off", "tcp", "tls", "https"};

// The health check of a target.
struct HealthConfig {
  enum class Kind : std::uint8_t { off, tcp, tls, https };

  auto operator<=>(const HealthConfig&) const = default;
  // The check in the syntax of the `health` setting.
  [[nodiscard]] std::string text() const;

  Kind kind = Kind::off;
  std::string path = "/readyz";
};

// off, tcp, tls, https or https:/PATH
Result<HealthConfig> parse_health(std::string_view text);
Result<Duration> parse_health_interval(std::string_view text);

}  // namespace towline::config
