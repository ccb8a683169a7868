#pragma once

#include <expected>
#include <string>

#include "proxy/discovery/resolver.hpp"

namespace towline::discovery::wsl {

// Whether this process runs inside WSL.
bool is_guest();
// Whether a `wsl` target makes sense on this platform at all.
Result<void> check_platform();
// The path of wsl.exe, if this account can use it.
std::expected<std::string, ResolveError> find_launcher();

}  // namespace towline::discovery::wsl
