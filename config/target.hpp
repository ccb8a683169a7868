#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

namespace towline::config {

struct TargetSpec {
  enum class Kind : std::uint8_t { host, wsl, agent, kube };

  // The target as the user would write it, less the port.
  [[nodiscard]] std::string name() const;
  bool operator==(const TargetSpec&) const = default;

  Kind kind = Kind::host;
  // A name in lower case, or an address without brackets. For `wsl`, the distro; empty for the default one.
  // For `agent`, its name; empty for any. For `kube`, NAMESPACE/SERVICE.
  std::string host;
  std::optional<std::uint16_t> port;
};

// HOST, HOST:PORT, [V6], [V6]:PORT, wsl, wsl:DISTRO, agent, agent:NAME, kube:NAMESPACE/SERVICE, or a tcp://, http:// or
// https:// URL.
Result<TargetSpec> parse_target(std::string_view text);
// A host and perhaps a port, or a URL; no word is reserved.
Result<TargetSpec> parse_address(std::string_view text);

}  // namespace towline::config
