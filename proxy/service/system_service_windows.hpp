#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "proxy/service/install_plan.hpp"

// Runs towline as a service of the Service Control Manager, under the LocalService account.
namespace towline::service::system_service {

bool exists(const std::string& name);
// The SID that Windows derives from a service's name, and gives to that service alone.
std::string sid_of(const std::string& name);

InstallStep stop_step(const std::string& name);
// Lets the service write to `directory`. If `secret`, also closes it to ordinary users and to other services.
InstallStep grant_step(const std::string& name, const std::filesystem::path& directory, bool secret);
InstallStep register_step(const std::string& name, const std::string& command_line);
InstallStep start_step(const std::string& name);
InstallStep delete_step(const std::string& name);

// Runs `body` as the service, and returns its exit code.
Result<int> host(const std::string& name, const std::function<int()>& body);

}  // namespace towline::service::system_service
