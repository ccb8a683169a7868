#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proxy/admin/status.hpp"
#include "proxy/base/problem.hpp"

namespace towline::service {

// Changes to this machine, worked out in full before any is made, so that --dry-run shows just what would happen.
struct InstallStep {
  std::string description;  // may have several lines
  std::function<Result<void>()> action;
  bool essential = true;  // otherwise a failure is only a warning
};

struct InstallPlan {
  std::vector<InstallStep> steps;
  std::vector<std::string> notes;
  std::vector<Problem> warnings;
  std::optional<Problem> obstacle;                  // why it cannot be carried out from here
  std::function<admin::Readiness()> await_service;  // after the steps, for a plan that starts one
};

// Of the running program. `edit` may change the bytes on the way.
InstallStep copy_program_step(const std::filesystem::path& to, const std::function<void(std::string&)>& edit = nullptr);
InstallStep write_step(const std::filesystem::path& path, const std::string& text);
// A copy of the user's configuration, as UTF-8, for an account that could not read the original.
InstallStep snapshot_step(const std::filesystem::path& from, const std::filesystem::path& to);
// If `file` is such a copy, where it came from.
std::optional<std::string> original_of_snapshot(const std::string& file);
// A file or a whole directory. Also removes the parent, once that is empty.
InstallStep remove_step(const std::filesystem::path& path);
// The same step, but its failure is passed over in silence.
InstallStep regardless(InstallStep step);

// Runs a system program, given by name, and fails with its words unless it exits 0.
Result<void> run_tool(std::vector<std::string> arguments, const std::string& fix);
// The same, for its stdout.
Result<std::string> tool_output(std::vector<std::string> arguments, const std::string& fix);

}  // namespace towline::service
