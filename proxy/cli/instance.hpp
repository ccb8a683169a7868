#pragma once

#include "proxy/admin/instances.hpp"
#include "proxy/cli/command.hpp"

// Choosing the running process that a command is for, and asking it.
namespace towline::cli {

Exit none_found(const Invocation& invocation);
// The lines from which the user can choose with --name.
std::string listed(const std::vector<admin::Instance>& instances);
// The one process that --name leaves. On failure, prints the error and returns the exit code.
std::expected<admin::Instance, Exit> choose_instance(const Invocation& invocation);

Result<std::string> ask(const admin::Instance& instance, const std::string& request);
// Prints an outcome with its warning, or its error.
Exit report(const Result<admin::Done>& outcome);

}  // namespace towline::cli
