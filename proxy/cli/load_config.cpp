#include "config/text_file.hpp"
#include "config/toml_settings.hpp"
#include "config/validate.hpp"
#include "proxy/cli/command.hpp"

namespace towline::cli {

Result<config::Config> load_config(const Invocation& invocation) {
  const auto& flags = invocation.settings;
  if (!flags.routes.empty()) return config::validate(flags);
  const auto text = config::read_text_file(invocation.file);
  if (!text) return std::unexpected(text.error());
  auto settings = config::parse_toml_settings(*text, invocation.file);
  if (!settings) return std::unexpected(settings.error());
  for (const auto field : {&config::Settings::max_connections, &config::Settings::splice, &config::Settings::drain,
                           &config::Settings::wsl_keepalive}) {
    if (flags.*field) (*settings).*field = flags.*field;
  }
  return config::validate(*settings);
}

}  // namespace towline::cli
