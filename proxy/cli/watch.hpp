#pragma once

#include "proxy/cli/command.hpp"

namespace towline::cli {

// `status --watch`: shows what `ask` answers every second, until it fails or the user ends it. `ask` blocks, and owns
// all that it touches.
Exit watch_status(std::function<Result<std::string>()> ask, bool json);

}  // namespace towline::cli
