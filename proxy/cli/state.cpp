#include "proxy/cli/state.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/service/service.hpp"

namespace towline::cli {
namespace {

namespace fs = std::filesystem;

std::expected<fs::path, Exit> own_directory(const CommonOptions& options) {
  auto directory = options.state_dir.empty() ? os::user_state_directory() : to_path(options.state_dir);
  if (!directory.empty()) return directory;
  return failed(Exit::bad_input, {.what = "this user has no home, in which to keep a key", .fix = "Give --state-dir."},
                options.log);
}

}  // namespace

std::expected<State, Exit> load_state(const ConfigOptions& options, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known) {
  if (!config.has_tunnel()) return State{};
  const auto directory = own_directory(options);
  if (!directory) return std::unexpected(directory.error());
  if (std::ranges::any_of(config.routes, [](const config::RouteConfig& route) { return route.agent.has_value(); })) {
    const auto stored = tunnel::read_enrolments(*directory);
    if (!stored) return failed(Exit::failure, stored.error(), options.log);
    known.insert(known.end(), stored->begin(), stored->end());
  }
  auto bindings = tunnel::find_bindings(config, known, to_path(options.file).parent_path());
  if (!bindings) return failed(Exit::bad_input, bindings.error(), options.log);
  return State{.directory = *directory, .bindings = std::move(*bindings)};
}

void declare_gateway_choice(Command& command, InstanceOptions& options) {
  command.option("--name", "SERVICE", &options.instance, "Which service, if several gateways are installed");
  command.common_flags();
}

std::expected<fs::path, Exit> gateway_directory(const InstanceOptions& options) {
  if (!options.state_dir.empty()) return own_directory(options);
  auto services = service::installed_services();
  std::erase_if(services, [](const auto& service) { return !service.second.is_gateway; });
  if (const auto& given = options.instance) {
    const auto name = admin::service_name(*given);
    if (!name) return failed(Exit::bad_input, name.error());
    std::erase_if(services, [&](const auto& service) { return service.first != *name; });
    if (services.empty()) {
      return failed(Exit::bad_input,
                    {.what = fmt::format("--name: no gateway is installed as the service {}", *name),
                     .fix = "Check the name. For a gateway that is not a service, give its --state-dir."});
    }
  }
  if (services.empty()) return own_directory(options);
  if (services.size() > 1) {
    const auto names = fmt::to_string(fmt::join(services | std::views::keys, ", "));
    return failed(Exit::bad_input,
                  {.what = "several gateways are installed: " + names, .fix = "Choose one with --name."});
  }
  const auto& [name, installed] = *services.begin();
  std::error_code error;
  if (fs::directory_iterator(installed.state_directory, error); error && !os::is_privileged()) {
    return failed(Exit::failure,
                  {.what = fmt::format("the gateway is the service {}, whose keys this user may not read", name),
                   .fix = "Run this with sudo, or as administrator. For another gateway, give its --state-dir."});
  }
  return installed.state_directory;
}

}  // namespace towline::cli
