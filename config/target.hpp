#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "config/problem.hpp"

namespace towline::config {

struct TargetSpec {
  bool operator==(const TargetSpec&) const = default;

  std::string host;  // a name in lower case, or an address without brackets
  std::optional<std::uint16_t> port;
};

// HOST, HOST:PORT, [V6], [V6]:PORT, or a tcp://, http:// or https:// URL.
Result<TargetSpec> parse_target(std::string_view text);

}  // namespace towline::config
