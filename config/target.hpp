#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "proxy/base/problem.hpp"

// The kinds of target. Each has name(), which returns the target as a user would write it, without a port. All but
// HostTarget also have kWord, the keyword that starts the target, and parse(), which takes the whole text.
namespace towline::config {

// HOST, HOST:PORT, [V6], [V6]:PORT, or a tcp://, http:// or https:// URL.
struct HostTarget {
  auto operator<=>(const HostTarget&) const = default;
  [[nodiscard]] std::string name() const;

  std::string host;  // a name in lower case, or an address without brackets
  std::optional<std::uint16_t> port;
};

// wsl or wsl:DISTRO
struct WslTarget {
  static constexpr std::string_view kWord = "wsl";
  static Result<WslTarget> parse(std::string_view text);
  auto operator<=>(const WslTarget&) const = default;
  [[nodiscard]] std::string name() const { return distro.empty() ? "wsl" : "wsl:" + distro; }

  std::string distro;  // empty for the default distro
};

// agent or agent:NAME
struct AgentTarget {
  static constexpr std::string_view kWord = "agent";
  static Result<AgentTarget> parse(std::string_view text);
  auto operator<=>(const AgentTarget&) const = default;
  [[nodiscard]] std::string name() const { return agent.empty() ? "agent" : "agent:" + agent; }

  std::string agent;  // empty for any agent
};

// kube:NAMESPACE/SERVICE
struct KubeTarget {
  static constexpr std::string_view kWord = "kube";
  static Result<KubeTarget> parse(std::string_view text);
  auto operator<=>(const KubeTarget&) const = default;
  [[nodiscard]] std::string name() const { return "kube:" + namespace_name + "/" + service; }

  std::string namespace_name;
  std::string service;
};

// HostTarget must stay first: the search by keyword in parse_target() starts at the second alternative.
using TargetSpec = std::variant<HostTarget, WslTarget, AgentTarget, KubeTarget>;

// `name` must be in lower case.
bool is_host_name(std::string_view name);
std::string name_of(const TargetSpec& spec);
Result<TargetSpec> parse_target(std::string_view text);
// Like parse_target(), but for hosts only, so wsl, agent and kube are ordinary host names.
Result<HostTarget> parse_address(std::string_view text);

}  // namespace towline::config
