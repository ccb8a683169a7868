#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proxy/discovery/resolver.hpp"
#include "proxy/event/program.hpp"

// Parsers for the output of wsl.exe and of the guest. They do no I/O.
namespace towline::discovery::wsl {

struct Distro {
  std::string name;
  bool is_default = false;
  bool version_1 = false;
};

// Parses the output of `wsl --list --verbose`.
std::vector<Distro> parse_distros(std::string_view output);
// Picks the distro called `wanted`, or the default one if `wanted` is empty.
std::expected<Distro, ResolveError> choose_distro(const std::vector<Distro>& distros, const std::string& wanted);

// A /bin/sh script that prints the guest's networking mode and routes. It needs neither `hostname -I` nor `ip`.
std::string guest_script();
// The source address of the guest's default route, from what guest_script() printed.
ResolveResult parse_guest_report(std::string_view output);

// Why wsl.exe failed. Its messages are translated, so only their codes are read.
ResolveError explain_failure(const event::ProcessResult& finished);

ResolveError not_installed();
ResolveError local_system();
ResolveError mirrored();

}  // namespace towline::discovery::wsl
