#include "config/ports.hpp"

#include <fmt/core.h>

#include <initializer_list>
#include <limits>
#include <map>

#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

std::vector<PortMap> unmapped(std::initializer_list<std::uint16_t> ports) {
  std::vector<PortMap> result;
  for (const auto port : ports) result.push_back({.listen = port, .target = std::nullopt});
  return result;
}

}  // namespace

Result<std::uint16_t> parse_port(std::string_view text) {
  const auto number = parse_number(trim(text));
  if (!number || *number == 0 || *number > std::numeric_limits<std::uint16_t>::max()) {
    return problem(fmt::format("{} is not a port", quote(text)), "A port is a number from 1 to 65535.");
  }
  return static_cast<std::uint16_t>(*number);
}

Result<PortMap> parse_port_map(std::string_view text) {
  const auto pieces = split(text, ':');
  if (pieces.size() > 2 || (pieces.size() == 2 && pieces[0].contains('.'))) {
    return problem(fmt::format("{} is not LISTEN or LISTEN:PORT", quote(text)),
                   "Write ports only, such as 6443 or 16443:6443. The address to listen on is a setting of its own, "
                   "--bind or `bind`.");
  }
  const auto listen = parse_port(pieces.front());
  if (!listen) return std::unexpected(listen.error());
  const auto target = parse_port(pieces.back());
  if (!target) return std::unexpected(target.error());
  return PortMap{.listen = *listen, .target = pieces.size() == 2 ? std::optional(*target) : std::nullopt};
}

Result<std::vector<PortMap>> parse_preset(std::string_view text) {
  const std::map<std::string, std::vector<PortMap>> presets{
      {"k0s", unmapped({6443, 8132, 9443})},
      {"juju", unmapped({17070})},
      {"kubeadm", unmapped({6443})},
      {"k3s", unmapped({6443})},
      {"microk8s", unmapped({16443, 25000})},
      {"rke2", unmapped({6443, 9345})},
      {"talos", unmapped({6443, 50000, 50001})},
  };
  if (const auto found = presets.find(lower(trim(text))); found != presets.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(presets.size());
  for (const auto& [name, ports] : presets) names.push_back(name);
  return problem(fmt::format("{} is not a preset", quote(text)),
                 fmt::format("{}The presets are {}.", suggestion(trim(text), names), join(names)));
}

std::vector<PortMap> default_ports() {
  return unmapped({6443, 8132, 17070});
}

}  // namespace towline::config
