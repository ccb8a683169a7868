#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "config/config.hpp"
#include "config/raw_config.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::route {
class RouteTable;
}

namespace towline::cli {

// NOLINTNEXTLINE(performance-enum-size): `bootstrap` passes on any code of its command
enum class Exit : std::int32_t { success = 0, failure = 1, bad_input = 2 };

struct LogFlags {
  std::string level = "info";
  std::string format = "text";
  std::string file;
};

struct ServiceFlags {
  std::string name = "towline";
  std::vector<std::string> arguments;
  bool dry_run = false;
  bool public_networks = false;
  bool worker = false;
};

struct InvitationFlags {
  std::string name;
  std::string address;
  std::string expires = "24h";
  bool same_cluster = false;
};

// For `doctor`, `rewrite` and `bootstrap`.
struct ClusterFlags {
  std::string address;
  std::string controller;
  std::string kind;
  std::string config;
  std::vector<std::string> command;
  std::vector<std::string> uses;
  bool in_place = false;
  bool once = false;
  bool dry_run = false;
};

// A command line, parsed but not yet checked.
struct Invocation {
  Exit (*command)(const Invocation&) = nullptr;
  std::vector<std::string> arguments;  // as they were given
  std::vector<std::string> operands;   // of the commands that act on a running process
  std::string file;
  config::RawConfig settings;  // from flags
  LogFlags log;
  ServiceFlags service;
  InvitationFlags invitation;
  ClusterFlags cluster;
  std::optional<std::string> new_log_level;
  std::string state_dir;
  std::optional<std::string> instance;  // --name
  std::vector<std::string> canonical;   // the command, its flags and targets; without paths and tokens
  bool json = false;
  bool watch = false;
  bool undo = false;
  bool force = false;       // streams may be cut
  bool unattended = false;  // running as a Windows service
};

Exit run_command_line(std::vector<std::string> arguments, bool unattended);

// The Config that the file and the flags describe together; flags win.
Result<config::Config> load_config(const Invocation& invocation);

// Loads the kubeconfig if `config` has a `kube:` target, and otherwise returns an empty one.
Result<kube::Kubeconfig> kubeconfig_for(const config::Config& config);
// Parses the value of --address, or doctor's ADDR. `origin` names that argument in errors.
Result<config::HostTarget> parse_relay_address(const std::string& text, const std::string& origin);

struct CheckedConfig {
  config::Config config;
  kube::Kubeconfig kubeconfig;
  std::string routes;  // a printable summary
};

// Loads the configuration and checks all that needs no binding or dialling. On failure, prints the error and returns
// the exit code. `inspect` gets the table of a configuration that has passed.
std::expected<CheckedConfig, Exit> check_config(const Invocation& invocation,
                                                const std::function<void(const route::RouteTable&)>& inspect = nullptr);

// Runs the relay, for `forward`, `gateway`, `agent` and `run`.
Exit serve(const Invocation& invocation);
Exit check(const Invocation& invocation);
Exit status(const Invocation& invocation);
Exit reload(const Invocation& invocation);
Exit upgrade(const Invocation& invocation);
Exit check_handover(const Invocation& invocation);
Exit streams(const Invocation& invocation);
Exit close_streams(const Invocation& invocation);
Exit drain(const Invocation& invocation);
Exit log_level(const Invocation& invocation);
Exit agents(const Invocation& invocation);
Exit doctor(const Invocation& invocation);
Exit rewrite(const Invocation& invocation);
Exit bootstrap(const Invocation& invocation);
Exit invite(const Invocation& invocation);
Exit revoke(const Invocation& invocation);
Exit install_service(const Invocation& invocation);
Exit uninstall_service(const Invocation& invocation);
Exit list_services(const Invocation& invocation);
Exit run_service(const Invocation& invocation);

}  // namespace towline::cli
