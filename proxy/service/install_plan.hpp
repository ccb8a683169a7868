#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"

namespace towline::service {

// Install and uninstall plan all their steps before running any, so that --dry-run shows exactly what would happen.
struct InstallStep {
  std::string description;  // may have several lines
  std::function<Result<void>()> action;
  bool essential = true;  // if false, a failure is only a warning
};

struct InstallPlan {
  std::vector<InstallStep> steps;
  std::vector<std::string> notes;
  std::vector<Problem> warnings;
  std::optional<Problem> obstacle;                  // why the plan cannot be carried out, if it cannot
  std::function<admin::Readiness()> await_service;  // called after the steps, if the plan starts a service
};

// Copies the running program to `to`. `edit` may change the bytes before they are written.
InstallStep copy_program_step(const std::filesystem::path& to, const std::function<void(std::string&)>& edit = nullptr);
InstallStep write_step(const std::filesystem::path& path, const std::string& text);
// Copies the user's configuration file, as UTF-8, for a service account that cannot read the original.
InstallStep snapshot_step(const std::filesystem::path& from, const std::filesystem::path& to);
// The path of the original, if `file` is a copy made by snapshot_step().
std::optional<std::string> original_of_snapshot(const std::string& file);
// Removes a file or a whole directory, and then its parent if that is empty.
InstallStep remove_step(const std::filesystem::path& path);
// Wraps `step` so that its failure is silently ignored.
InstallStep ignoring_failure(InstallStep step);

// Runs a system program, given by name. Unless it exits 0, fails with the program's output as the message.
Result<void> run_tool(std::vector<std::string> arguments, const std::string& fix);
// Like run_tool(), but returns the program's stdout.
Result<std::string> tool_output(std::vector<std::string> arguments, const std::string& fix);

}  // namespace towline::service
