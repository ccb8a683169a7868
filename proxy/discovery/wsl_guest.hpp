#pragma once

#include "proxy/discovery/wsl_report.hpp"

// Asks wsl.exe about a distro. The calls block, so on a loop they belong in a Work.
namespace towline::discovery::wsl {

// The distro called `wanted`, or the default one if `wanted` is empty.
std::expected<Distro, ResolveError> find_distro(const std::string& wanted);
// The address of that distro. `ports` are those that lead to it, for the advice on a mode that has no such address.
ResolveResult find_guest(const std::string& wanted, bool may_start, const std::vector<config::PortMap>& ports);
// Starts the distro if it is stopped, and returns the output of a /bin/sh script in it. The script may have no double
// quotes, since they would have to survive the command line of wsl.exe.
std::expected<std::string, ResolveError> run_in_guest(const std::string& distro, const std::string& script,
                                                      std::optional<Duration> limit);

}  // namespace towline::discovery::wsl
