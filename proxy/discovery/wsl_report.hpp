#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proxy/discovery/resolver.hpp"
#include "proxy/event/program.hpp"

// Reads what wsl.exe and the guest say. No I/O.
namespace towline::discovery::wsl {

struct Distro {
  std::string name;
  bool is_default = false;
  bool version_1 = false;
};

// From `wsl --list --verbose`.
std::vector<Distro> parse_distros(std::string_view output);
// `wanted` is empty for the default one.
std::expected<Distro, ResolveError> choose_distro(const std::vector<Distro>& distros, const std::string& wanted);

// For /bin/sh in the guest. It needs neither `hostname -I` nor `ip`.
std::string guest_script();
// The source address of the guest's default route, from what guest_script() printed.
ResolveResult parse_guest_report(std::string_view output);

// Why wsl.exe failed. Its messages are translated, so only their codes are read.
ResolveError explain_failure(const event::ProcessResult& finished);

ResolveError not_installed();
ResolveError local_system();
ResolveError mirrored();

}  // namespace towline::discovery::wsl
