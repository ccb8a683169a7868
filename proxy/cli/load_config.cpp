#include <algorithm>

#include "config/text_file.hpp"
#include "config/toml_settings.hpp"
#include "config/validate.hpp"
#include "proxy/cli/command.hpp"
#include "proxy/io/process.hpp"

namespace towline::cli {
namespace {

Result<config::Settings> load_settings(const Invocation& invocation) {
  const auto& flags = invocation.settings;
  if (!flags.routes.empty()) return flags;
  const auto text = config::read_text_file(invocation.file);
  if (!text) return std::unexpected(text.error());
  auto settings = config::parse_toml_settings(*text, invocation.file);
  if (!settings) return std::unexpected(settings.error());
  for (const auto field :
       {&config::Settings::max_connections, &config::Settings::splice, &config::Settings::drain,
        &config::Settings::wsl_keepalive, &config::Settings::resume_window, &config::Settings::resume_memory}) {
    if (flags.*field) (*settings).*field = flags.*field;
  }
  return settings;
}

}  // namespace

Result<config::Config> load_config(const Invocation& invocation) {
  auto settings = load_settings(invocation);
  if (!settings) return std::unexpected(settings.error());
  const auto token = io::environment("TOWLINE_TOKEN");
  const auto agent = std::ranges::find_if(settings->routes, [](const config::RouteSettings& route) {
    return route.agent && route.tokens.empty() && route.token_files.empty();
  });
  if (!token.empty() && agent != settings->routes.end())
    agent->tokens.push_back({.text = token, .origin = "TOWLINE_TOKEN"});
  return config::validate(*settings);
}

}  // namespace towline::cli
