#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "proxy/service/install_plan.hpp"

// Runs towline as a program that starts when this user logs on. Unlike a service, it can reach the user's WSL distros.
namespace towline::service::logon_program {

bool exists(const std::string& name);

InstallStep stop_step(const std::string& name);
// Copies this program to `to`, changed so that Windows opens no console for it.
InstallStep copy_step(const std::filesystem::path& to);
InstallStep register_step(const std::string& name, const std::string& command_line);
InstallStep start_step(const std::filesystem::path& program, const std::string& command_line);
InstallStep delete_step(const std::string& name);

// Runs the command `worker` and restarts it until asked to stop, since Windows does not restart logon programs.
Result<int> supervise(const std::string& name, const std::vector<std::string>& worker);
// Runs `body` in the worker process. When stop_step() sets the stop event, asks the event loop to stop.
int host(const std::string& name, const std::function<int()>& body);

}  // namespace towline::service::logon_program
