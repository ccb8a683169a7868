#include "config/tunnel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "config/ports.hpp"
#include "config/target.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {
namespace {

constexpr std::size_t kMaxAgentName = 40;
constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMinSize = 64 * kKiB;
constexpr std::uint64_t kMaxSize = kKiB * kKiB * kKiB;

std::uint64_t size_of_unit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  std::uint64_t size = kKiB;
  for (const char letter : {'k', 'm', 'g'}) {
    const auto rest = unit.substr(1);
    if (unit.starts_with(letter) && (rest.empty() || rest == "b" || rest == "i" || rest == "ib")) return size;
    size *= kKiB;
  }
  return 0;
}

}  // namespace

Result<Encryption> parse_encryption(std::string_view text) {
  const std::vector<std::string> words(kEncryptionNames.begin(), kEncryptionNames.end());
  const auto found = std::ranges::find(words, lower(text));
  if (found != words.end()) return static_cast<Encryption>(found - words.begin());
  return problem(fmt::format("{} is not a way to encrypt", quote(text)),
                 suggestion(text, words) + "Write auto, always or never.");
}

std::string_view encryption_meaning(Encryption encryption) {
  if (encryption == Encryption::automatic) return "the streams that are not TLS already";
  return encryption == Encryption::always ? "every stream" : "no stream, unless the agent demands it";
}

Result<std::size_t> parse_size(std::string_view text) {
  const auto digits = text.substr(0, text.find_first_not_of("0123456789"));
  const auto count = std::min(parse_number(digits).value_or(0), kMaxSize + 1);
  const auto size = count * size_of_unit(lower(trim(text.substr(digits.size()))));
  if (size >= kMinSize && size <= kMaxSize) return size;
  return problem(fmt::format("{} is not a size from 64KiB to 1GiB", quote(text)),
                 "Write a whole number and a unit, such as 8MiB.");
}

Result<std::string> parse_agent_name(std::string_view text) {
  auto name = lower(trim(text));
  if (!name.empty() && name.size() <= kMaxAgentName && !name.starts_with('-') && !name.starts_with('.') &&
      !parse_number(name) && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos) {
    return name;
  }
  return problem(
      fmt::format("{} cannot be an agent's name", quote(text)),
      fmt::format("Use 1 to {} letters, digits, dots, - and _, and not digits alone, such as office.", kMaxAgentName));
}

Result<GatewayAddress> parse_gateway_address(std::string_view text) {
  static constexpr std::string_view kWebSocket = "wss://";
  static constexpr std::size_t kMaxUrlPath = 1024;
  const auto* fix =
      "Write the HOST[:PORT] at which the agent can reach the gateway, or wss://HOST/PATH for an ingress.";
  text = trim(text);
  if (lower(text).starts_with("ws://")) return problem("a WebSocket without TLS is not supported", fix);
  std::string path;
  if (lower(text).starts_with(kWebSocket)) {
    text.remove_prefix(kWebSocket.size());
    const auto end = std::min(text.find_first_of("/?"), text.size());
    path = fmt::format("{}{}", text.substr(end).starts_with('/') ? "" : "/", text.substr(end));
    text = text.substr(0, end);
    if (path.size() > kMaxUrlPath || std::ranges::any_of(path, [](char c) { return c <= ' ' || c > '~' || c == '#'; }))
      return problem(fmt::format("{} cannot be a URL's path", quote(path)),
                     "Use up to 1,024 characters, and percent-encode spaces, # and all but ASCII.");
  }
  const auto spec = parse_address(text);
  if (!spec) return problem(spec.error().what, fix);
  const auto usual = path.empty() ? kGatewayPort : std::uint16_t{443};
  return GatewayAddress{.server = {.host = spec->host, .port = spec->port.value_or(usual)}, .path = path};
}

Result<HostPort> parse_listen(std::string_view text, std::uint16_t usual_port) {
  const auto colon = text.rfind(':');
  if (IpAddress::parse(text) || text.ends_with(']') || (colon == std::string_view::npos && !parse_number(text)))
    return HostPort{.host = std::string(text), .port = usual_port};
  const auto port = parse_port(text.substr(colon + 1));  // with no colon, npos + 1 is 0: the whole text
  if (!port) return problem(port.error().what, "Write :PORT or ADDRESS:PORT, such as :7443.");
  const auto host = colon == std::string_view::npos ? "" : trim(text.substr(0, colon));
  return HostPort{.host = std::string(host.empty() ? "*" : host), .port = *port};
}

}  // namespace towline::config
