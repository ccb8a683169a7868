#pragma once

#include "proxy/cli/command.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

// How commands find their state directory and gateway bindings. On failure, these functions print the error and return
// the exit code.
namespace towline::cli {

struct State {
  std::filesystem::path directory;  // empty for a Config without a tunnel
  std::vector<tunnel::GatewayBinding> bindings;
};

// Reads tokens and enrolments, and writes nothing. The `known` enrolments come before those in the directory.
std::expected<State, Exit> load_state(const Invocation& invocation, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known = {});

// The state directory for `invite` and `revoke`: --state-dir, or else an installed gateway's, or else the user's.
std::expected<std::filesystem::path, Exit> gateway_directory(const Invocation& invocation);

}  // namespace towline::cli
