#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "proxy/service/install_plan.hpp"

// A program that starts when this user logs on. Only there can it reach the user's WSL distros.
namespace towline::service::logon_program {

bool exists(const std::string& name);

InstallStep stop_step(const std::string& name);
// A copy of this program for which Windows opens no console.
InstallStep copy_step(const std::filesystem::path& to);
InstallStep register_step(const std::string& name, const std::string& command_line);
InstallStep start_step(const std::filesystem::path& program, const std::string& command_line);
InstallStep delete_step(const std::string& name);

// Windows does not restart what it starts at logon, so this runs `worker` again until it is asked to stop.
Result<int> supervise(const std::string& name, const std::vector<std::string>& worker);
// Runs `body` in that worker, and passes stop_step() on to it.
int host(const std::string& name, const std::function<int()>& body);

}  // namespace towline::service::logon_program
