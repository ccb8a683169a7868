#include "proxy/cli/load_config.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "config/toml_reader.hpp"
#include "config/validate.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/os/process.hpp"

namespace towline::cli {
namespace {

// A file may mix agents with other targets, but the `gateway` command may not. What cannot be parsed is left to
// validate().
Result<config::RawConfig> checked_gateway_flags(const config::RawConfig& flags) {
  for (const auto& given : flags.routes.front()["to"]) {
    for (const auto text : split(given.text, ',')) {
      const auto spec = config::parse_target(text);
      if (!spec || std::holds_alternative<config::AgentTarget>(*spec)) continue;
      return problem(fmt::format("a gateway's target is agent or agent:NAME, not {}", quote(text)),
                     "Give the controller's address to `towline agent`, or use `towline forward`.");
    }
  }
  return flags;
}

Result<config::RawConfig> load_settings(const ConfigOptions& options) {
  const auto& flags = options.settings;
  if (flags.gateway) return checked_gateway_flags(flags);
  if (!flags.routes.empty()) return flags;
  const auto text = read_text_file(options.file);
  if (!text) return std::unexpected(text.error());
  auto settings = config::parse_toml(*text, options.file);
  if (!settings) return std::unexpected(settings.error());
  for (const auto& setting : config::settings()) {
    if (const auto& given = flags.process[setting.key]; !given.empty()) settings->process[setting.key] = given;
  }
  return settings;
}

}  // namespace

Result<config::Config> load_config(const ConfigOptions& options) {
  auto settings = load_settings(options);
  if (!settings) return std::unexpected(settings.error());
  const auto token = os::environment("TOWLINE_TOKEN");
  const auto agent = std::ranges::find_if(settings->routes, [](const config::RawRoute& route) {
    return route.agent && route["token"].empty() && route["token_file"].empty();
  });
  if (!token.empty() && agent != settings->routes.end())
    (*agent)["token"].push_back({.text = token, .origin = "TOWLINE_TOKEN"});
  return config::validate(*settings);
}

void declare_relay_address(Command& command, std::string* address) {
  command.option("--address", "HOST[:PORT]", address, "Where workers and clients reach the relay (required)");
}

Result<config::HostTarget> parse_relay_address(const std::string& text, const std::string& origin) {
  static constexpr const char* kFix = "Give the HOST or HOST:PORT at which workers and clients reach the relay.";
  if (trim(text).empty()) return problem(origin + " is required", kFix);
  const auto address = config::parse_address(text);
  if (!address) return problem(located(origin, address.error().what), kFix);
  if (address->host.contains('%'))
    return problem(located(origin, "an address with a zone means nothing on another host"), kFix);
  return address;
}

}  // namespace towline::cli
