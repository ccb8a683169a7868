#include "proxy/egress/http_proxy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "config/target.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/process.hpp"
#include "tls/crypto.hpp"

namespace towline::egress {
namespace {

constexpr std::uint16_t kHttpPort = 80;

std::string percent_decoded(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const auto digits = text.substr(1, 2);
    unsigned char byte = 0;
    const bool escape = text.starts_with('%') && digits.size() == 2 &&
                        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    bytes += escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(escape ? 3 : 1);
  }
  return bytes;
}

bool exempts(std::string_view entry, const config::HostPort& gateway) {
  if (entry == "*") return true;
  if (const auto network = CidrRange::parse(entry)) {
    const auto address = IpAddress::parse(gateway.host);
    return address && network->contains(*address);
  }
  entry.remove_prefix(std::min(entry.find_first_not_of("*."), entry.size()));
  const auto spec = config::parse_address(fmt::format("tcp://{}", entry));
  return spec && spec->port.value_or(gateway.port) == gateway.port &&
         (gateway.host == spec->host || gateway.host.ends_with("." + spec->host));
}

std::string either(const char* upper, const char* lower) {
  const auto value = os::environment(upper);
  return value.empty() ? os::environment(lower) : value;
}

}  // namespace

Result<std::optional<HttpProxy>> HttpProxy::choose(std::string_view url, std::string_view exceptions,
                                                   const config::HostPort& gateway) {
  url = trim(url);
  std::string entries(exceptions);
  std::ranges::replace_if(entries, [](char c) { return c == ' ' || c == ';'; }, ',');
  if (url.empty() || std::ranges::any_of(split(entries, ','), [&](auto entry) { return exempts(entry, gateway); }))
    return std::nullopt;

  if (lower(url).starts_with("http://")) url.remove_prefix(url.find("//") + 2);
  const auto at = url.rfind('@');
  const auto spec = config::parse_address(fmt::format("tcp://{}", url.substr(at + 1)));  // npos + 1 is 0: the whole URL
  if (url.contains("://") || !spec) {
    // The value is not repeated, since it may hold a password.
    return problem("HTTPS_PROXY does not name a plain HTTP proxy",
                   "Write http://[USER:PASSWORD@]HOST:PORT, or list the gateway in NO_PROXY.");
  }
  auto request = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", gateway.text());
  if (at != std::string_view::npos) {
    const auto user = url.substr(0, at);
    request += fmt::format("Proxy-Authorization: Basic {}\r\n",
                           tls::to_base64(percent_decoded(user) + (user.contains(':') ? "" : ":")));
  }
  return HttpProxy{.address = {.host = spec->host, .port = spec->port.value_or(kHttpPort)},
                   .request = request + "\r\n"};
}

Result<std::optional<HttpProxy>> HttpProxy::from_environment(const config::HostPort& gateway) {
  return choose(either("HTTPS_PROXY", "https_proxy"), either("NO_PROXY", "no_proxy"), gateway);
}

}  // namespace towline::egress
