#pragma once

#include <expected>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "proxy/io/socket.hpp"

namespace towline::target {

// An address, or the name of an agent.
using Place = std::variant<config::IpAddress, std::string>;
using Connection = std::expected<std::unique_ptr<io::Socket>, io::Error>;

// Where a target's connections come from.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  [[nodiscard]] virtual const std::vector<Place>& places() const = 0;
  // Why there is no place.
  [[nodiscard]] virtual std::string trouble() const = 0;
  // As Socket::connect.
  virtual Connection connect(const Place& place, std::uint16_t port) = 0;

  // After a failed dial: the places may have changed.
  virtual void look_again() {}
  [[nodiscard]] virtual bool looking() const { return false; }
};

}  // namespace towline::target
