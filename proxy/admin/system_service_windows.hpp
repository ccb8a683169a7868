#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "proxy/admin/plan.hpp"

// A service of the Service Control Manager, running as LocalService.
namespace towline::admin::system_service {

bool exists(const std::string& name);

Step stop_step(const std::string& name);
// A `secret` directory is closed to ordinary users.
Step grant_step(const std::filesystem::path& directory, bool secret);
Step register_step(const std::string& name, const std::string& command_line);
Step start_step(const std::string& name);
Step delete_step(const std::string& name);

// Runs `body` as the service, and returns its exit code.
Result<int> host(const std::string& name, const std::function<int()>& body);

}  // namespace towline::admin::system_service
