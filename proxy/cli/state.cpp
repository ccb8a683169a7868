#include "proxy/cli/state.hpp"

#include <algorithm>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/service/service.hpp"

namespace towline::cli {
namespace {

namespace fs = std::filesystem;

std::expected<fs::path, Exit> own_directory(const Invocation& invocation) {
  auto directory = invocation.state_dir.empty() ? os::user_state_directory() : to_path(invocation.state_dir);
  if (!directory.empty()) return directory;
  return std::unexpected(fail(Exit::bad_input,
                              {.what = "this user has no home, in which to keep a key", .fix = "Give --state-dir."},
                              invocation.log));
}

}  // namespace

std::expected<State, Exit> load_state(const Invocation& invocation, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known) {
  if (!config.has_tunnel()) return State{};
  const auto directory = own_directory(invocation);
  if (!directory) return std::unexpected(directory.error());
  if (std::ranges::any_of(config.routes, [](const config::RouteConfig& route) { return route.agent.has_value(); })) {
    const auto stored = tunnel::read_enrolments(*directory);
    if (!stored) return std::unexpected(fail(Exit::failure, stored.error(), invocation.log));
    known.insert(known.end(), stored->begin(), stored->end());
  }
  auto bindings = tunnel::find_bindings(config, known, to_path(invocation.file).parent_path());
  if (!bindings) return std::unexpected(fail(Exit::bad_input, bindings.error(), invocation.log));
  return State{.directory = *directory, .bindings = std::move(*bindings)};
}

std::expected<fs::path, Exit> gateway_directory(const Invocation& invocation) {
  if (!invocation.state_dir.empty()) return own_directory(invocation);
  auto services = service::installed_services();
  std::erase_if(services, [](const auto& service) { return !service.second.is_gateway; });
  if (const auto& given = invocation.instance) {
    const auto name = admin::service_name(*given);
    if (!name) return std::unexpected(fail(Exit::bad_input, name.error()));
    std::erase_if(services, [&](const auto& service) { return service.first != *name; });
    if (services.empty()) {
      return std::unexpected(
          fail(Exit::bad_input, {.what = fmt::format("--name: no gateway is installed as the service {}", *name),
                                 .fix = "Check the name. For a gateway that is not a service, give its --state-dir."}));
    }
  }
  if (services.empty()) return own_directory(invocation);
  if (services.size() > 1) {
    std::vector<std::string> names;
    names.reserve(services.size());
    for (const auto& service : services) names.push_back(service.first);
    return std::unexpected(fail(
        Exit::bad_input, {.what = "several gateways are installed: " + join(names), .fix = "Choose one with --name."}));
  }
  const auto& name = services.begin()->first;
  const auto& directory = services.begin()->second.state_directory;
  std::error_code error;
  if (fs::directory_iterator(directory, error); error && !os::is_privileged()) {
    return std::unexpected(fail(
        Exit::failure, {.what = fmt::format("the gateway is the service {}, whose keys this user may not read", name),
                        .fix = "Run this with sudo, or as administrator. For another gateway, give its --state-dir."}));
  }
  return directory;
}

}  // namespace towline::cli
