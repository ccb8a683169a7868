#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proxy/base/problem.hpp"

namespace towline::config {

enum class Protocol : std::uint8_t {
  tcp,
  udp,
  vxlan,  // UDP that is never answered
};

// A listening port or a range of them and, optionally, others on the target. Written LISTEN[:PORT][/PROTOCOL].
struct PortMap {
  [[nodiscard]] std::uint16_t target_port() const { return target.value_or(listen); }
  [[nodiscard]] bool is_range() const { return count > 1; }
  [[nodiscard]] bool is_udp() const { return protocol != Protocol::tcp; }
  // Only such a port is probed and checked.
  [[nodiscard]] bool is_single_tcp() const { return !is_range() && !is_udp(); }
  [[nodiscard]] bool contains(std::uint16_t port, bool udp) const {
    return udp == is_udp() && port >= listen && port - listen < count;
  }
  [[nodiscard]] bool overlaps(const PortMap& other) const {
    return contains(other.listen, other.is_udp()) || other.contains(listen, is_udp());
  }
  // The listening ports.
  [[nodiscard]] std::vector<std::uint16_t> each() const;
  // The map of one of the listening ports.
  [[nodiscard]] PortMap only(std::uint16_t port) const;
  // The map of the same size and protocol that listens from `first` on.
  [[nodiscard]] PortMap moved_to(std::uint16_t first) const {
    return {.listen = first, .target = std::nullopt, .count = count, .protocol = protocol};
  }
  // What follows the first port in text(): "", "-32767", "/udp" or both.
  [[nodiscard]] std::string suffix() const;
  // The listening ports as they are written, such as "6443" or "30000-32767/udp".
  [[nodiscard]] std::string text() const { return std::to_string(listen) + suffix(); }

  std::uint16_t listen = 0;
  std::optional<std::uint16_t> target;
  std::uint16_t count = 1;
  Protocol protocol = Protocol::tcp;
};

Result<std::uint16_t> parse_port(std::string_view text);
Result<PortMap> parse_port_map(std::string_view text);
std::vector<PortMap> default_ports();
// Sorts the ports, and joins neighbours into ranges.
std::vector<PortMap> as_ranges(std::vector<std::uint16_t> ports, Protocol protocol);

}  // namespace towline::config
