#include <sys/utsname.h>

#include <cstdlib>

#include "proxy/base/text.hpp"
#include "proxy/discovery/wsl_platform.hpp"
#include "proxy/discovery/wsl_report.hpp"

namespace towline::discovery::wsl {

bool is_guest() {
  utsname system{};
  uname(&system);
  // Either sign is enough: sudo and systemd drop the variable, and a custom kernel lacks "microsoft" in its release.
  return std::getenv("WSL_DISTRO_NAME") != nullptr || lower(system.release).contains("microsoft");
}

Result<void> check_platform() {
  if (is_guest()) {
    return problem("this is the WSL guest itself, whose ports the LAN cannot reach",
                   "Run the Windows build instead, which also works from this shell: towline.exe forward wsl");
  }
  return problem("a wsl target needs Windows, and this is Linux",
                 "Run towline.exe on the Windows host, or give the controller's address. For a host called wsl, "
                 "write tcp://wsl.");
}

std::expected<std::string, ResolveError> find_launcher() {
  return not_installed();
}

}  // namespace towline::discovery::wsl
