#pragma once

#include "proxy/cli/command.hpp"
#include "proxy/server/server_task.hpp"

namespace towline::cli {

Exit serve_with(const Invocation& invocation, const server::MakeTask& make_task);
// Runs only the task, without a relay, until it stops.
Exit run_alone(const server::MakeTask& make_task);

}  // namespace towline::cli
