#pragma once

#include "proxy/admin/instances.hpp"
#include "proxy/cli/command.hpp"

// Choosing the running process that a command is for.
namespace towline::cli {

struct InstanceOptions : CommonOptions {
  std::optional<std::string> instance;  // --name
};

struct ListingOptions : InstanceOptions {
  bool json = false;
};

// Adds --name and the common flags.
void declare_instance_choice(Command& command, InstanceOptions& options);

Exit none_found(const InstanceOptions& options);
// The lines from which the user can choose with --name.
std::string listed(const std::vector<admin::Instance>& instances);
// The one process that --name leaves. On failure, prints the error and returns the exit code.
std::expected<admin::Instance, Exit> choose_instance(const InstanceOptions& options);

}  // namespace towline::cli
