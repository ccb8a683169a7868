#pragma once

#include "proxy/cli/command.hpp"

namespace towline::cli {

// `status --watch`: shows the reply of `ask` every second, until it fails or the user quits. `ask` blocks on another
// thread, so it must own all the data that it uses.
Exit watch_status(std::function<Result<std::string>()> ask, bool json);

}  // namespace towline::cli
