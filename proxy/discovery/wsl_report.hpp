#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proxy/discovery/resolver.hpp"
#include "proxy/event/program.hpp"

// Reads what wsl.exe and the guest say. No I/O.
namespace towline::target::wsl {

struct Distro {
  std::string name;
  bool is_default = false;
  bool version_1 = false;
};

// From `wsl --list --verbose`.
std::vector<Distro> parse_distros(std::string_view output);
// `wanted` is empty for the default one.
std::expected<Distro, Trouble> choose_distro(const std::vector<Distro>& distros, const std::string& wanted);

// For /bin/sh in the guest. It needs neither `hostname -I` nor `ip`.
std::string guest_script();
// The source address of the guest's default route, from what guest_script() printed.
Answer parse_guest_report(std::string_view output);

// Why wsl.exe failed. Its messages are translated, so only their codes are read.
Trouble explain_failure(const io::Finished& finished);

Trouble not_installed();
Trouble local_system();
Trouble mirrored();

}  // namespace towline::target::wsl
