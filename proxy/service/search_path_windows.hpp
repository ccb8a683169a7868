#pragma once

#include <windows.h>

#include "proxy/service/install_plan.hpp"

// The PATH that new terminals get. `root` is HKEY_CURRENT_USER for this user's, or HKEY_LOCAL_MACHINE for everybody's.
namespace towline::service::search_path {

// These add a step only if there is something to change.
void plan_add(InstallPlan& plan, HKEY root, const std::filesystem::path& directory);
void plan_remove(InstallPlan& plan, HKEY root, const std::filesystem::path& directory);

}  // namespace towline::service::search_path
