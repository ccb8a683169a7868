#pragma once

#include "proxy/cli/instance.hpp"
#include "proxy/cli/load_config.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

// How commands find their state directory and gateway bindings. On failure, these functions print the error and return
// the exit code.
namespace towline::cli {

constexpr const char* kTunnelExamples = R"(Example:
  towline gateway --preset k0s                                 on the host that workers can reach
  towline invite office --address example.org > office.token   there too; then copy the file
  towline agent --token-file office.token --preset k0s         beside the controller
  towline agents                                               on the gateway, to see who has joined
  towline revoke office                                        there too, to end it)";

struct State {
  std::filesystem::path directory;  // empty for a Config without a tunnel
  std::vector<tunnel::GatewayBinding> bindings;
};

// Reads tokens and enrolments, and writes nothing. The `known` enrolments come before those in the directory.
std::expected<State, Exit> load_state(const ConfigOptions& options, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known = {});

// The flags with which `invite`, `revoke` and `agents` choose their gateway.
void declare_gateway_choice(Command& command, InstanceOptions& options);
// Its state directory: --state-dir, or else an installed gateway's, or else the user's.
std::expected<std::filesystem::path, Exit> gateway_directory(const InstanceOptions& options);

}  // namespace towline::cli
