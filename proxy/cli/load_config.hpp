#pragma once

#include "proxy/cli/command.hpp"

namespace towline::cli {

// The options of a command that has settings.
struct ConfigOptions : CommonOptions {
  std::string file;            // read if the flags describe no route
  config::RawConfig settings;  // from flags
};

// The Config that the file and the flags describe together; flags win.
Result<config::Config> load_config(const ConfigOptions& options);

// The --address of `rewrite` and `bootstrap`.
void declare_relay_address(Command& command, std::string* address);
// Parses the value of --address, or doctor's ADDR. `origin` names that argument in errors.
Result<config::HostTarget> parse_relay_address(const std::string& text, const std::string& origin);

}  // namespace towline::cli
