#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

namespace towline::config {

// A listening port and, optionally, a different port on the target. Written LISTEN[:PORT].
struct PortMap {
  [[nodiscard]] std::uint16_t target_port() const { return target.value_or(listen); }

  std::uint16_t listen = 0;
  std::optional<std::uint16_t> target;
};

Result<std::uint16_t> parse_port(std::string_view text);
Result<PortMap> parse_port_map(std::string_view text);
Result<std::vector<PortMap>> parse_preset(std::string_view text);
std::vector<PortMap> default_ports();

}  // namespace towline::config
