#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"

namespace towline::service {

enum class OnFailure : std::uint8_t { stop, warn, ignore };

// Install and uninstall plan all their steps before running any, so that --dry-run shows exactly what would happen.
struct InstallStep {
  std::string description;  // may have several lines
  std::function<Result<void>()> action;
  OnFailure on_failure = OnFailure::stop;
};

struct InstallPlan {
  std::vector<InstallStep> steps;
  std::vector<InstallStep> undo;  // run if a step fails
  std::vector<std::string> notes;
  std::vector<Problem> warnings;
  std::optional<Problem> obstacle;                  // why the plan cannot be carried out, if it cannot
  std::function<admin::Readiness()> await_service;  // called after the steps, if the plan starts a service
};

// Copies a program. If that is the running one, it is copied as it was at its start.
InstallStep copy_program_step(const std::filesystem::path& from, const std::filesystem::path& to);
InstallStep write_step(const std::filesystem::path& path, const std::string& text);
// Copies the user's configuration file, as UTF-8, for a service account that cannot read the original.
InstallStep snapshot_step(const std::filesystem::path& from, const std::filesystem::path& to);
// The path of the original, if `file` is a copy made by snapshot_step().
std::optional<std::string> original_of_snapshot(const std::string& file);
// Removes a file or a whole directory, and then its parent if that is empty.
InstallStep remove_step(const std::filesystem::path& path);
// Runs a command with tool_output(). `shown` is that command as the user would type it.
InstallStep run_step(const std::vector<std::string>& command, const std::string& shown, const std::string& fix,
                     OnFailure on_failure);

// Runs a system program, given by name, and returns its stdout. Unless it exits 0, fails with its output as the
// message.
Result<std::string> tool_output(std::vector<std::string> arguments, const std::string& fix);

}  // namespace towline::service
