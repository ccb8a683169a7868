#include "config/target.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/ports.hpp"
#include "config/tunnel.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxHostName = 253;
constexpr std::size_t kMaxLabel = 63;
constexpr std::string_view kForms = "Write HOST, HOST:PORT or [IPV6]:PORT, such as 172.29.77.2 or controller:6443.";

bool is_plain(std::string_view text) {
  return !text.empty() && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string_view::npos;
}

bool is_label(std::string_view label) {
  return !label.empty() && label.size() <= kMaxLabel && !label.starts_with('-');
}

Result<std::string> parse_host(std::string_view text) {
  const auto zone = text.find('%');
  if (const auto address = IpAddress::parse(text.substr(0, zone))) {
    if (address->is_any()) {
      return problem(fmt::format("{} stands for every address, so it cannot be dialled", quote(text)),
                     "Give the address of the controller itself.");
    }
    if (zone == std::string_view::npos) return address->text();
    if (!address->is_v4() && is_plain(lower(text.substr(zone + 1)))) return std::string(text);
  }
  if (auto name = lower(text); is_host_name(name)) return name;
  if (parse_port_map(text)) {
    return problem(
        fmt::format("{} is a port, not a host", quote(text)),
        fmt::format("Give the controller's address too, as in HOST{}{}. For several ports, repeat -p or use commas.",
                    parse_port(text) ? ":" : " -p ", text));
  }
  return problem(fmt::format("{} is neither an IP address nor a host name", quote(text)), std::string(kForms));
}

Result<HostTarget> parse_authority(std::string_view text, std::optional<std::uint16_t> implied_port) {
  auto host = text;
  std::optional<std::string_view> port;
  if (text.starts_with('[')) {
    const auto close = text.find(']');
    const auto rest = close == std::string_view::npos ? text : text.substr(close + 1);
    if (!rest.empty() && !rest.starts_with(':')) {
      return problem(fmt::format("{} is not a target", quote(text)), std::string(kForms));
    }
    host = text.substr(1, close - 1);
    if (!rest.empty()) port = rest.substr(1);
  } else if (const auto pieces = split(text, ':'); pieces.size() == 2) {
    host = pieces[0];
    port = pieces[1];
  }
  auto name = parse_host(host);
  if (!name) return std::unexpected(name.error());
  if (!port) return HostTarget{.host = *name, .port = implied_port};
  const auto number = parse_port(*port);
  if (!number && parse_port_map(*port)) {
    return problem(fmt::format("{}: a target takes neither a range nor a protocol", quote(text)),
                   fmt::format("Write the host alone, and give {} with -p or in `ports`.", *port));
  }
  if (!number) return std::unexpected(number.error());
  return HostTarget{.host = *name, .port = *number};
}

Result<HostTarget> parse_url(std::string_view scheme, std::string_view rest) {
  const auto authority = rest.substr(0, rest.find_first_of("/?#"));
  if (scheme == "tcp") return parse_authority(authority, std::nullopt);
  if (scheme == "http") return parse_authority(authority, 80);
  if (scheme == "https") return parse_authority(authority, 443);
  return problem(fmt::format("{} is not a scheme that can be relayed", quote(scheme)),
                 fmt::format("{} For UDP, give the port as in -p 53/udp.", kForms));
}

// parser_for() returns the parser of the target kind whose keyword is `word`, or null if there is none.
using Parser = Result<TargetSpec> (*)(std::string_view);
template <std::size_t Index = 1>
Parser parser_for(std::string_view word) {
  if constexpr (Index == std::variant_size_v<TargetSpec>) {
    return nullptr;
  } else {
    using Kind = std::variant_alternative_t<Index, TargetSpec>;
    if (word != Kind::kWord) return parser_for<Index + 1>(word);
    return [](std::string_view text) -> Result<TargetSpec> { return Kind::parse(text); };
  }
}

}  // namespace

bool is_host_name(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  const auto labels = split(name, '.');
  // The resolver would read "10.1", "010.0.0.1" or "0x7f" as some address that the user did not mean.
  const bool numeric =
      labels.back().find_first_not_of("0123456789") == std::string_view::npos || labels.back().starts_with("0x");
  return name.size() <= kMaxHostName && !numeric && std::ranges::all_of(labels, is_label) && is_plain(name);
}

Result<WslTarget> WslTarget::parse(std::string_view text) {
  const auto colon = text.find(':');
  const auto distro = colon == std::string_view::npos ? "" : trim(text.substr(colon + 1));
  if (parse_number(split(distro, ':').back())) {
    return problem(fmt::format("{}: a wsl target takes no port", quote(text)),
                   "Write wsl or wsl:DISTRO, and give the port with --port or `ports`.");
  }
  if ((colon != std::string_view::npos && distro.empty()) || distro.starts_with('-') || printable(distro) != distro) {
    return problem(fmt::format("{} is not a distro's name", quote(distro)),
                   "Write wsl for the default distro, or wsl:DISTRO with a name from `wsl --list`.");
  }
  return WslTarget{.distro = std::string(distro)};
}

Result<AgentTarget> AgentTarget::parse(std::string_view text) {
  const auto pieces = split(text, ':');
  if (pieces.size() == 1) return AgentTarget();
  if (pieces.size() > 2 || parse_number(pieces[1])) {
    return problem(
        fmt::format("{}: an agent target takes no port", quote(text)),
        "Write agent or agent:NAME, and give the port in `ports`. For a host called agent, write tcp://agent.");
  }
  const auto name = parse_agent_name(pieces[1]);
  if (!name) return std::unexpected(name.error());
  return AgentTarget{.agent = *name};
}

Result<KubeTarget> KubeTarget::parse(std::string_view text) {
  const auto pieces = split(text, ':');
  if (pieces.size() > 2) {
    return problem(fmt::format("{}: a kube target takes no port", quote(text)),
                   "Write kube:NAMESPACE/SERVICE, and give the Service's port with --port or `ports`.");
  }
  const auto path = pieces.size() == 2 ? lower(pieces[1]) : "";
  const auto names = split(path, '/');
  if (names.size() != 2 || !std::ranges::all_of(names, [](auto name) {
        return is_label(name) && is_plain(name) && name.find_first_of("._") == std::string_view::npos;
      })) {
    return problem(fmt::format("{} does not name a Service", quote(text)),
                   "Write kube:NAMESPACE/SERVICE, such as kube:controller-lab/controller-service. For a host called "
                   "kube, write tcp://kube.");
  }
  return KubeTarget{.namespace_name = std::string(names[0]), .service = std::string(names[1])};
}

std::string HostTarget::name() const {
  return parser_for(host) == nullptr ? host : "tcp://" + host;
}

std::string name_of(const TargetSpec& spec) {
  return std::visit([](const auto& kind) { return kind.name(); }, spec);
}

Result<TargetSpec> parse_target(std::string_view text) {
  text = trim(text);
  // This error does not quote the text, since it may hold a password.
  if (text.contains('@')) return problem("a target takes no user name or password", std::string(kForms));
  if (const auto mark = text.find("://"); mark != std::string_view::npos) {
    return parse_url(lower(text.substr(0, mark)), text.substr(mark + 3));
  }
  if (const auto parse = parser_for(lower(split(text, ':').front()))) return parse(text);
  if (text.ends_with('/')) text.remove_suffix(1);
  return parse_authority(text, std::nullopt);
}

Result<HostTarget> parse_address(std::string_view text) {
  text = trim(text);
  const auto spec = parse_target(text.contains("://") ? std::string(text) : fmt::format("tcp://{}", text));
  if (!spec) return std::unexpected(spec.error());
  return std::get<HostTarget>(*spec);
}

}  // namespace towline::config
