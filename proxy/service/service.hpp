#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/admin/instances.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/service/install_plan.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

namespace towline::service {

// The file name of the kubeconfig in a service's state directory.
constexpr const char* kKubeconfigCopy = "kubeconfig";

// How long a service has to become ready.
constexpr std::chrono::seconds kStartLimit{15};

struct ServiceSpec {
  [[nodiscard]] bool has_kubeconfig() const { return !kubeconfig.files.empty(); }
  [[nodiscard]] bool has_state() const { return config.has_tunnel() || has_kubeconfig(); }

  std::string name;                    // "towline" or "towline-NAME"
  std::vector<std::string> arguments;  // the command and its flags, without tokens or the paths below
  std::filesystem::path file;          // the configuration file, absolute; empty unless the command is `run`
  std::filesystem::path log_file;      // absolute; empty for the default
  config::Config config;
  std::filesystem::path user_state;  // the state directory of a gateway that the user ran by hand
  std::vector<tunnel::GatewayBinding> bindings;
  kube::Kubeconfig kubeconfig;    // has no files if the service needs no kubeconfig
  bool keep_credentials = false;  // it gets those of `kubeconfig`, and no ServiceAccount of its own
  bool public_networks = false;
  bool force = false;  // streams of the running service may be cut
};

std::filesystem::path service_state_directory(const std::string& name, const config::Config& config);

struct InstalledService {
  std::string command;
  std::filesystem::path state_directory;
  bool is_gateway = false;
};

// The services that `service install` has made, by name.
std::map<std::string, InstalledService> installed_services();

// Adds the steps that put keys and a kubeconfig in the service's state directory, so that no secret is in its command
// line. Used on both platforms.
void plan_keys(InstallPlan& plan, const ServiceSpec& spec);
// Adds the steps that put the credentials for the `kube:` targets in the state directory, in place of earlier ones.
void plan_kube_credentials(InstallPlan& plan, const ServiceSpec& spec, const std::filesystem::path& directory);
// Adds the steps that remove those, also from the cluster. Returns false if there are none.
bool plan_kube_removal(InstallPlan& plan, const std::filesystem::path& directory);
// For an uninstall: adds the steps that remove the kubeconfig, and a note on what stays in the state directory.
void plan_leftovers(InstallPlan& plan, const std::filesystem::path& directory);

// Adds a warning of the ports that `running` has and `spec` lacks, or an obstacle if one of them has streams.
void plan_lost_ports(InstallPlan& plan, const admin::Instance& running, const ServiceSpec& spec);

// Waits until a service that was just started is ready, or shows why it is not. `without_process` returns the state if
// the system knows that the service is not running, and nothing otherwise.
admin::Readiness await_service(const std::string& name, Duration limit,
                               const std::function<std::optional<admin::Readiness>()>& without_process);

// Plans an install. An error means that the arguments are wrong; other obstacles are reported in the plan.
Result<InstallPlan> plan_install(const ServiceSpec& spec);
// Plans an uninstall. The plan has no steps if nothing is installed.
InstallPlan plan_uninstall(const std::string& name);

enum class Switch : std::uint8_t { start, stop };

// Plans to start or to stop an installed service. The plan has no steps if nothing is installed.
InstallPlan plan_switch(const std::string& name, Switch to);

// The rules that a service has in the Windows firewall from now on.
struct FirewallChange {
  std::string name;
  std::string program;
  std::vector<std::string> rules;  // each has netsh's words for a protocol, ports and peers
};

// The work of the process that an install elevates.
Result<void> change_firewall(const FirewallChange& change);

// Runs towline with the given arguments, and returns its exit code.
using ServiceBody = std::function<int(std::vector<std::string>)>;

// The entry point of the process that the system starts for an installed service. `worker` is true in the child process
// that this one starts.
Result<int> run_service(const std::string& name, bool worker, const ServiceBody& body);

}  // namespace towline::service
