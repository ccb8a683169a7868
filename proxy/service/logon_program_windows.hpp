#pragma once

#include <functional>
#include <string>
#include <vector>

#include "proxy/service/install_plan.hpp"

// Runs towline as a program that starts when this user logs on. Unlike a service, it can reach the user's WSL distros.
namespace towline::service::logon_program {

bool exists(const std::string& name);

InstallStep stop_step(const std::string& name);
InstallStep register_step(const std::string& name, const std::string& command_line);
// Runs the command that is registered, as Windows does at logon.
InstallStep start_step(const std::string& name);
InstallStep delete_step(const std::string& name);

// Runs the command `worker` and restarts it until asked to stop, since Windows does not restart logon programs.
Result<int> supervise(const std::string& name, const std::vector<std::string>& worker);
// Runs `body` in the worker process. When stop_step() sets the stop event, asks the event loop to stop.
int host(const std::string& name, const std::function<int()>& body);

}  // namespace towline::service::logon_program
