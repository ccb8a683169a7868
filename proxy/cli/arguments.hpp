#pragma once

#include <expected>
#include <string>
#include <vector>

#include "proxy/cli/command.hpp"

namespace towline::cli {

// Parses the command line. If that prints help, the version or an error, returns the exit code instead.
std::expected<Invocation, Exit> parse_arguments(std::vector<std::string> arguments);

}  // namespace towline::cli
