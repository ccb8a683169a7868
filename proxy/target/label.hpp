#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "config/ports.hpp"

namespace towline::target {

// A target's label, which is HOST:PORTS, [ADDRESS]:PORTS or "NAME port PORTS", with its parts.
struct Label {
  explicit Label(std::string whole) : text(std::move(whole)) {
    static constexpr std::string_view kWord = " port ";
    const auto word = text.rfind(kWord);
    name = text.substr(0, word != std::string::npos ? word : text.rfind(':'));
    const auto rest = text.substr(std::min(text.size(), name.size() + (word != std::string::npos ? kWord.size() : 1)));
    ports = config::parse_port_map(rest).value_or(config::PortMap());
  }

  // Whether both lead to one place, as before and after a range is changed.
  [[nodiscard]] bool overlaps(const Label& other) const {
    return name == other.name && ports.protocol == other.ports.protocol && ports.overlaps(other.ports);
  }

  std::string text;
  std::string name;
  config::PortMap ports;
};

}  // namespace towline::target
