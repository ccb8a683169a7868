#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "proxy/base/ip.hpp"
#include "proxy/base/problem.hpp"

// Types and parsers for the settings that only a tunnel has.
namespace towline::config {

constexpr std::uint16_t kGatewayPort = 7443;

// Ordered from weakest to strongest. If the gateway and the agent differ, the stronger setting applies.
enum class Encryption : std::uint8_t { never, automatic, always };
inline constexpr std::array kEncryptionNames{"never", "auto", "always"};

Result<Encryption> parse_encryption(std::string_view text);
std::string_view encryption_meaning(Encryption encryption);

// "8MiB", "512 kb" or a number of bytes, from 64 KiB to 1 GiB. KB and KiB both mean 1,024 bytes.
Result<std::size_t> parse_size(std::string_view text);

// Validates an agent's name and returns it in lower case.
Result<std::string> parse_agent_name(std::string_view text);

struct HostPort {
  bool operator==(const HostPort&) const = default;
  [[nodiscard]] std::string text() const { return host_and_port(host, port); }

  std::string host;
  std::uint16_t port = kGatewayPort;
};

// Where an agent dials: the gateway's port, or an ingress in front of it.
struct GatewayAddress {
  bool operator==(const GatewayAddress&) const = default;
  [[nodiscard]] bool is_websocket() const { return !path.empty(); }
  [[nodiscard]] std::string text() const { return is_websocket() ? "wss://" + server.text() + path : server.text(); }

  HostPort server;
  std::string path;
};

// HOST[:PORT] or wss://HOST[:PORT][/PATH]
Result<GatewayAddress> parse_gateway_address(std::string_view text);
// [ADDRESS][:PORT], or a port alone. The host is "*" when none is given, and is not checked.
Result<HostPort> parse_listen(std::string_view text, std::uint16_t usual_port = kGatewayPort);

}  // namespace towline::config
