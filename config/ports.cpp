#include "config/ports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "proxy/base/lookalike.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::array kProtocolNames{"tcp", "udp", "vxlan"};

Result<Protocol> parse_protocol(std::string_view text) {
  const std::vector<std::string> names(kProtocolNames.begin(), kProtocolNames.end());
  const auto found = std::ranges::find(names, lower(text));
  if (found != names.end()) return static_cast<Protocol>(found - names.begin());
  return problem(fmt::format("{} is not a protocol that towline relays", quote(text)),
                 suggestion(text, names) +
                     "Write /tcp, /udp or /vxlan after the ports, as in 5353:53/udp; for both protocols, 53,53/udp.");
}

// Documents print a range with an en dash.
std::string with_plain_dashes(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto odd = lookalike_at(text);
    const bool dash = odd && odd->meant.starts_with('-');
    plain += dash ? '-' : text.front();
    text.remove_prefix(dash ? odd->character.size() : 1);
  }
  return plain;
}

// PORT or FIRST-LAST.
Result<PortMap> parse_range(std::string_view text) {
  const auto plain = with_plain_dashes(text);
  auto ends = split(plain, '-');
  if (ends.size() > 2 || ends.front().empty() || ends.back().empty()) ends = {plain};
  const auto first = parse_port(ends.front());
  const auto last = first ? parse_port(ends.back()) : first;
  if (!last) {
    return problem(last.error().what,
                   last.error().fix + " Write 443, 8443:443, 30000-30009 or 53/udp; for both protocols, 53,53/udp.");
  }
  if (*last < *first) {
    return problem(fmt::format("the range {}-{} is reversed", *first, *last),
                   "Write both ports in full, and the lower one first.");
  }
  return PortMap{.listen = *first, .target = std::nullopt, .count = static_cast<std::uint16_t>(*last - *first + 1)};
}

}  // namespace

std::vector<std::uint16_t> PortMap::each() const {
  std::vector<std::uint16_t> ports(count);
  std::ranges::generate(ports, [next = listen]() mutable { return next++; });
  return ports;
}

PortMap PortMap::only(std::uint16_t port) const {
  return {.listen = port, .target = static_cast<std::uint16_t>(target_port() + port - listen), .protocol = protocol};
}

std::string PortMap::suffix() const {
  return (is_range() ? fmt::format("-{}", listen + count - 1) : "") +
         (is_udp() ? fmt::format("/{}", kProtocolNames.at(static_cast<std::size_t>(protocol))) : "");
}

Result<std::uint16_t> parse_port(std::string_view text) {
  const auto number = parse_number(trim(text));
  if (!number || *number == 0 || *number > std::numeric_limits<std::uint16_t>::max()) {
    return problem(fmt::format("{} is not a port", quote(text)), "A port is a number from 1 to 65535.");
  }
  return static_cast<std::uint16_t>(*number);
}

Result<PortMap> parse_port_map(std::string_view text) {
  const auto slash = text.find('/');
  const auto pieces = split(text.substr(0, slash), ':');
  if (pieces.size() > 2 || (pieces.size() == 2 && pieces[0].contains('.'))) {
    return problem(fmt::format("{} is not LISTEN or LISTEN:PORT", quote(text)),
                   "Write ports only, such as 6443 or 16443:6443. The address to listen on is a setting of its own, "
                   "--bind or `bind`.");
  }
  auto map = parse_range(pieces.front());
  const auto target = map ? parse_range(pieces.back()) : map;
  if (!target) return std::unexpected(target.error());
  if (target->count != map->count) {
    return problem(fmt::format("{} and {} differ in length: {} and {} ports", map->text(), target->text(), map->count,
                               target->count),
                   "Give two ranges of one length, as in 40000-40009:30000-30009.");
  }
  if (pieces.size() == 2) map->target = target->listen;
  const auto protocol = slash == std::string_view::npos ? Protocol::tcp : parse_protocol(trim(text.substr(slash + 1)));
  if (!protocol) return std::unexpected(protocol.error());
  map->protocol = *protocol;
  return map;
}

std::vector<PortMap> default_ports() {
  return as_ranges({6443, 8132, 17070}, Protocol::tcp);
}

std::vector<PortMap> as_ranges(std::vector<std::uint16_t> ports, Protocol protocol) {
  std::ranges::sort(ports);
  std::vector<PortMap> ranges;
  for (const auto port : ports) {
    if (ranges.empty() || port > ranges.back().listen + ranges.back().count)
      ranges.push_back({.listen = port, .target = std::nullopt, .protocol = protocol});
    ranges.back().count = static_cast<std::uint16_t>(port - ranges.back().listen + 1);
  }
  return ranges;
}

}  // namespace towline::config
