#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "proxy/admin/plan.hpp"

namespace towline::admin {

struct ServiceSpec {
  std::string name;                    // "towline" or "towline-NAME"
  std::vector<std::string> arguments;  // the command and its flags, less the two paths below
  std::filesystem::path file;          // absolute; empty unless the command is `run`
  std::filesystem::path log_file;      // absolute; empty for the default
  config::Config config;
  bool public_networks = false;
};

// A problem here is one with the arguments.
Result<Plan> plan_install(const ServiceSpec& spec);
// No steps when nothing is installed.
Plan plan_uninstall(const std::string& name);

// Runs towline with the given arguments, and returns its exit code.
using ServiceBody = std::function<int(std::vector<std::string>)>;

// The process that the system starts for an installed service. `worker` is the child that it starts in turn.
Result<int> run_service(const std::string& name, bool worker, const ServiceBody& body);

}  // namespace towline::admin
