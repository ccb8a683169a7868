#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/ports.hpp"
#include "proxy/base/text.hpp"
#include "proxy/discovery/resolver.hpp"
#include "proxy/event/program.hpp"

// Parsers for the output of wsl.exe and of the guest. They do no I/O.
namespace towline::discovery::wsl {

struct Distro {
  [[nodiscard]] std::string text() const { return "wsl:" + printable(name); }

  std::string name;
  bool is_default = false;
  bool version_1 = false;
};

// Parses the output of `wsl --list --verbose`.
std::vector<Distro> parse_distros(std::string_view output);
// Picks the distro called `wanted`, or the default one if `wanted` is empty.
std::expected<Distro, ResolveError> choose_distro(const std::vector<Distro>& distros, const std::string& wanted);

// A /bin/sh script that prints the guest's networking mode, and its routes and addresses: by `ip` where there is one,
// otherwise from /proc.
constexpr const char* kGuestScript =
    "PATH=$PATH:/usr/sbin:/sbin; echo mode $(wslinfo --networking-mode 2>/dev/null); "
    "{ ip -4 route show && ip -o -4 addr show; } 2>/dev/null || cat /proc/net/route /proc/net/fib_trie";
// The source address of the guest's default route, from what kGuestScript printed.
ResolveResult parse_guest_report(std::string_view output, const std::vector<config::PortMap>& ports);
// The source address of the best default route that is not on a bridge or a tunnel.
std::optional<IpAddress> default_route_source(std::string_view report);

// Why wsl.exe failed. Its messages are translated, so only their codes are read.
Unresolved explain_failure(const event::ProcessResult& finished);

Unresolved not_installed();
Unresolved local_system();
Unresolved mirrored(const std::vector<config::PortMap>& ports);

}  // namespace towline::discovery::wsl
