#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "proxy/net/socket.hpp"
#include "proxy/target/client_info.hpp"

namespace towline::target {

// An address, or the name of an agent.
using Place = std::variant<config::IpAddress, std::string>;

struct NotDialled {
  NotDialled(io::Error failure) : error(failure), reason(failure.text()) {}
  explicit NotDialled(std::string why) : reason(std::move(why)) {}

  io::Error error;
  std::string reason;
};

using Connection = std::expected<std::unique_ptr<io::Socket>, NotDialled>;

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
  // It has had no place yet, which is as expected, and it has said so.
  [[nodiscard]] virtual bool awaited() const { return false; }
  // As Socket::connect.
  virtual Connection connect(const Place& place, std::uint16_t port, const Caller& caller) = 0;
  // Once that is connected, and before any other byte. False if the socket has failed.
  [[nodiscard]] virtual bool announce(io::Socket& socket, const Caller& caller) const {
    if (!caller.announced) return true;
    const auto header = caller.proxy_header();
    return socket.write(header).bytes == header.size();  // a new socket has room
  }
  // What connect() dials, if that is the place itself.
  [[nodiscard]] virtual std::optional<config::Endpoint> endpoint(const Place& /*place*/, std::uint16_t /*port*/) const {
    return std::nullopt;
  }
  // For the log.
  [[nodiscard]] virtual std::string describe(const Place& place, std::uint16_t port) const = 0;

  // After a failed dial: the places may have changed.
  virtual void look_again() {}
  [[nodiscard]] virtual bool looking() const { return false; }
};

}  // namespace towline::target
