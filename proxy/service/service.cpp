#include "proxy/service/service.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"

namespace towline::service {
namespace {

constexpr std::chrono::milliseconds kStartPoll{50};

Result<void> copy_registry(const std::filesystem::path& from, const std::filesystem::path& to) {
  const auto own = tunnel::read_registry(to);
  if (!own || *own) return own ? Result<void>() : std::unexpected(own.error());
  const auto users = tunnel::read_registry(from);
  if (!users) return std::unexpected(users.error());
  const auto written =
      tunnel::change_registry(to, [&](tunnel::AgentRegistry& registry) { registry = users->value_or(registry); });
  return written ? Result<void>() : std::unexpected(written.error());
}

}  // namespace

void plan_keys(InstallPlan& plan, const ServiceSpec& spec) {
  const auto directory = service_state_directory(spec.name, spec.config);
  const auto shown = path_text(directory);
  if (spec.has_kubeconfig()) plan_kube_credentials(plan, spec, directory);
  if (spec.config.gateway) {
    plan.steps.push_back(
        {.description = fmt::format("keep the gateway's key in {}; if none is there, take the one in {}, or make one",
                                    shown, path_text(spec.user_state)),
         .action = [from = spec.user_state, directory] { return copy_registry(from, directory); }});
    plan.notes.emplace_back("Without --state-dir, `towline invite` and `towline revoke` now act on this service.");
  }
  // Leave the gateways from earlier installs that this one does not name. The service's command has no token, so it
  // would otherwise go on serving them, with the new targets.
  for (const auto& old : tunnel::read_enrolments(directory).value_or(std::vector<tunnel::Enrolment>())) {
    const auto is_it = [&](const tunnel::GatewayBinding& binding) {
      return binding.enrolment.file_name() == old.file_name();
    };
    if (spec.bindings.empty() || std::ranges::any_of(spec.bindings, is_it)) continue;
    plan.steps.push_back({.description = fmt::format("leave the gateway {}; its key stays as {}.left",
                                                     old.address.text(), old.file_name()),
                          .action = [directory, old] { return tunnel::set_aside(directory, old); }});
  }
  for (const auto& binding : spec.bindings) {
    plan.steps.push_back({.description = fmt::format("keep the key of agent {} for the gateway {} in {}",
                                                     binding.enrolment.name, binding.enrolment.address.text(), shown),
                          .action = [directory, enrolment = binding.enrolment] {
                            return tunnel::write_enrolment(directory, enrolment);
                          }});
    if (binding.proxy)
      plan.notes.push_back(fmt::format("A service does not inherit {} from this terminal. Set it for the service too.",
                                       binding.proxy->variable));
  }
}

admin::Readiness await_service(const std::string& name, Duration limit,
                               const std::function<std::optional<admin::Readiness>()>& without_process) {
  admin::Readiness last{.state = admin::Readiness::State::starting, .reason = "it has not started yet"};
  for (const auto end = std::chrono::steady_clock::now() + limit; std::chrono::steady_clock::now() < end;
       std::this_thread::sleep_for(kStartPoll)) {
    if (auto known = without_process()) return std::move(*known);
    for (const auto& instance : admin::find_instances(name)) {
      // Skip a process that was started by hand, which can have the same name.
      if (instance.info.is_service) last = instance.info.readiness;
    }
    if (last.state != admin::Readiness::State::starting) break;
  }
  return last;
}

void plan_leftovers(InstallPlan& plan, const std::filesystem::path& directory) {
  std::error_code ignored;
  if (!std::filesystem::exists(directory, ignored)) return;
  if (plan_kube_removal(plan, directory)) {
    const bool has_keys = !tunnel::read_enrolments(directory).value_or(std::vector<tunnel::Enrolment>(1)).empty() ||
                          tunnel::read_registry(directory).value_or(tunnel::AgentRegistry()).has_value();
    if (!has_keys) return;
  }
  plan.notes.push_back(
      fmt::format("Its keys stay in {}, for the next install. Delete that to be rid of them.", path_text(directory)));
}

}  // namespace towline::service
