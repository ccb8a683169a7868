#include <algorithm>

#include "config/toml_reader.hpp"
#include "config/validate.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/cli/command.hpp"
#include "proxy/os/process.hpp"

namespace towline::cli {
namespace {

Result<config::RawConfig> load_settings(const Invocation& invocation) {
  const auto& flags = invocation.settings;
  if (!flags.routes.empty()) return flags;
  const auto text = read_text_file(invocation.file);
  if (!text) return std::unexpected(text.error());
  auto settings = config::parse_toml(*text, invocation.file);
  if (!settings) return std::unexpected(settings.error());
  if (auto& kubeconfig = settings->kubeconfig; kubeconfig && !trim(kubeconfig->text).empty()) {
    const auto directory = to_path(invocation.file).parent_path();
    kubeconfig->text = path_text(directory / to_path(trim(kubeconfig->text)));
  }
  for (const auto field :
       {&config::RawConfig::max_connections, &config::RawConfig::max_per_client, &config::RawConfig::metrics,
        &config::RawConfig::splice, &config::RawConfig::congestion, &config::RawConfig::busy_poll,
        &config::RawConfig::drain, &config::RawConfig::wsl_keepalive, &config::RawConfig::resume_window,
        &config::RawConfig::resume_memory, &config::RawConfig::kubeconfig, &config::RawConfig::context,
        &config::RawConfig::kube_direct}) {
    if (flags.*field) (*settings).*field = flags.*field;
  }
  return settings;
}

}  // namespace

Result<config::Config> load_config(const Invocation& invocation) {
  auto settings = load_settings(invocation);
  if (!settings) return std::unexpected(settings.error());
  const auto token = os::environment("TOWLINE_TOKEN");
  const auto agent = std::ranges::find_if(settings->routes, [](const config::RawRoute& route) {
    return route.agent && route.tokens.empty() && route.token_files.empty();
  });
  if (!token.empty() && agent != settings->routes.end())
    agent->tokens.push_back({.text = token, .origin = "TOWLINE_TOKEN"});
  return config::validate(*settings);
}

Result<kube::Kubeconfig> kubeconfig_for(const config::Config& config) {
  return config.has_kube_target() ? kube::load_kubeconfig(config.kube) : kube::Kubeconfig();
}

Result<config::TargetSpec> parse_relay_address(const std::string& text, const std::string& origin) {
  static constexpr const char* kFix = "Give the HOST or HOST:PORT at which workers and clients reach the relay.";
  if (trim(text).empty()) return problem(origin + " is required", kFix);
  const auto address = config::parse_address(text);
  if (!address) return problem(located(origin, address.error().what), kFix);
  if (address->host.contains('%'))
    return problem(located(origin, "an address with a zone means nothing on another host"), kFix);
  return address;
}

}  // namespace towline::cli
