#pragma once

#include <expected>
#include <string>
#include <vector>

#include "proxy/cli/command.hpp"

namespace towline::cli {

// The exit code instead, once help, the version or an error has been printed.
std::expected<Invocation, Exit> parse_arguments(std::vector<std::string> arguments);

}  // namespace towline::cli
