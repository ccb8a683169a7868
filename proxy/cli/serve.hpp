#pragma once

#include "proxy/cli/load_config.hpp"
#include "proxy/kube/kubeconfig.hpp"
#include "proxy/route/port_key.hpp"
#include "proxy/server/server_task.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

// Starting a relay, and checking that it could start. On failure, these functions print the error and return the exit
// code.
namespace towline::cli {

constexpr const char* kTunnelExamples = R"(Example:
  towline gateway --preset k0s                                 on the host that workers can reach
  towline invite office --address example.org > office.token   there too; then copy the file
  towline agent --token-file office.token --preset k0s         beside the controller
  towline agents                                               on the gateway, to see who has joined
  towline revoke office                                        there too, to end it)";

// Those of `forward`, `gateway`, `agent` and `run`.
struct ServeOptions : ConfigOptions {
  std::optional<std::string> instance;  // --name
};

void declare_relay_flags(Command& command, config::command::Set which, ServeOptions& options);
// Parses a command line that another command was given. `refusal` is the error if it is none of those four.
std::expected<ServeOptions, Exit> parse_relay_command(const std::vector<std::string>& words,
                                                      const std::string& refusal);

// --state-dir, or else the user's.
std::expected<std::filesystem::path, Exit> state_directory(const CommonOptions& options);

struct State {
  std::filesystem::path directory;  // empty for a Config without a tunnel
  std::vector<tunnel::GatewayBinding> bindings;
};

// Reads tokens and enrolments, and writes nothing. The `known` enrolments come before those in the directory.
std::expected<State, Exit> load_state(const ConfigOptions& options, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known = {});

struct CheckedConfig {
  config::Config config;
  kube::Kubeconfig kubeconfig;
  std::vector<route::PortKey> ports;
  std::string routes;  // a printable summary
};

// Loads the configuration and checks all that needs no binding or dialling.
std::expected<CheckedConfig, Exit> check_config(const ConfigOptions& options);

Exit serve_with(const ServeOptions& options, const server::MakeTask& make_task);
// Runs only the task, without a relay, until it stops.
Exit run_alone(const server::MakeTask& make_task);

}  // namespace towline::cli
