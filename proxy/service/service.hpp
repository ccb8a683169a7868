#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/service/install_plan.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

namespace towline::service {

// In a service's state directory.
constexpr const char* kKubeconfigCopy = "kubeconfig";

struct ServiceSpec {
  [[nodiscard]] bool has_kubeconfig() const { return !kubeconfig.files.empty(); }
  [[nodiscard]] bool has_state() const { return config.has_tunnel() || has_kubeconfig(); }

  std::string name;                    // "towline" or "towline-NAME"
  std::vector<std::string> arguments;  // the command and its flags, less tokens and the paths below
  std::filesystem::path file;          // absolute; empty unless the command is `run`
  std::filesystem::path log_file;      // absolute; empty for the default
  config::Config config;
  std::filesystem::path user_state;  // where a gateway has been run by hand
  std::vector<tunnel::GatewayBinding> bindings;
  kube::Kubeconfig kubeconfig;  // with no files, it needs none
  bool public_networks = false;
};

std::filesystem::path service_state_directory(const std::string& name, const config::Config& config);
// Their names, and their state directories.
std::map<std::string, std::filesystem::path> installed_gateways();

// For both platforms' plans. Tokens and a kubeconfig go into the service's state directory, and never into its command.
void plan_keys(InstallPlan& plan, const ServiceSpec& spec);
// Removes the copy of a kubeconfig, and says what stays.
void plan_leftovers(InstallPlan& plan, const std::filesystem::path& directory);

// Waits until the service that has just been started is ready, or shows why it is not. `without_process` says how
// things stand if the system knows that it does not run.
admin::Readiness await_service(const std::string& name,
                               const std::function<std::optional<admin::Readiness>()>& without_process);

// A problem here is one with the arguments.
Result<InstallPlan> plan_install(const ServiceSpec& spec);
// No steps when nothing is installed.
InstallPlan plan_uninstall(const std::string& name);

// Runs towline with the given arguments, and returns its exit code.
using ServiceBody = std::function<int(std::vector<std::string>)>;

// The process that the system starts for an installed service. `worker` is the child that it starts in turn.
Result<int> run_service(const std::string& name, bool worker, const ServiceBody& body);

}  // namespace towline::service
