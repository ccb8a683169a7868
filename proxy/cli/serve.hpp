#pragma once

#include "proxy/cli/load_config.hpp"
#include "proxy/server/server_task.hpp"

namespace towline::cli {

// Those of `forward`, `gateway`, `agent` and `run`.
struct ServeOptions : ConfigOptions {
  std::optional<std::string> instance;  // --name
};

void declare_relay_flags(Command& command, config::command::Set which, ServeOptions& options);
// Parses a command line that another command was given. `refusal` is the error if it is none of those four.
std::expected<ServeOptions, Exit> parse_relay_command(const std::vector<std::string>& words,
                                                      const std::string& refusal);

Exit serve_with(const ServeOptions& options, const server::MakeTask& make_task);
// Runs only the task, without a relay, until it stops.
Exit run_alone(const server::MakeTask& make_task);

}  // namespace towline::cli
