#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "proxy/base/problem.hpp"

// Starts programs with more rights than this process has, or with fewer. Each `command` begins with a full path.
namespace towline::win32 {

// Whether this process has another account than the one that is logged on at its desktop.
bool runs_as_other_account();

// Asks the user for an administrator's consent, runs `command` without a window, and waits for it. The error has no
// fix.
Result<void> run_elevated(std::span<const std::string> command);
// Starts `command` so that it outlives this process and its terminal. From an elevated process, the desktop starts it,
// if there is one, so that it has only the user's ordinary rights.
Result<void> start_unelevated(std::span<const std::string> command);

}  // namespace towline::win32
