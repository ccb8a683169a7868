#pragma once

#include "proxy/cli/command.hpp"
#include "proxy/tunnel/enrolment/gateway_binding.hpp"

// How commands find their state. A problem has been reported when one of these returns.
namespace towline::cli {

struct State {
  std::filesystem::path directory;  // empty for a Config without a tunnel
  std::vector<tunnel::GatewayBinding> bindings;
};

// Reads tokens and enrolments, and writes nothing. Those that are `known` come before any in the directory.
std::expected<State, Exit> load_state(const Invocation& invocation, const config::Config& config,
                                      std::vector<tunnel::Enrolment> known = {});

// For `invite` and `revoke`: --state-dir, or else that of an installed gateway, or else the user's.
std::expected<std::filesystem::path, Exit> gateway_directory(const Invocation& invocation);

}  // namespace towline::cli
