#pragma once

#include "proxy/cli/command.hpp"
#include "proxy/kube/kubeconfig.hpp"

namespace towline::event {
class Loop;
}
namespace towline::route {
class RouteTable;
}

namespace towline::cli {

// The options of a command that has settings.
struct ConfigOptions : CommonOptions {
  std::string file;            // read if the flags describe no route
  config::RawConfig settings;  // from flags
};

// The Config that the file and the flags describe together; flags win.
Result<config::Config> load_config(const ConfigOptions& options);

// Loads the kubeconfig if `config` has a `kube:` target, and otherwise returns an empty one.
Result<kube::Kubeconfig> kubeconfig_for(const config::Config& config);

// The --address of `rewrite` and `bootstrap`.
void declare_relay_address(Command& command, std::string* address);
// Parses the value of --address, or doctor's ADDR. `origin` names that argument in errors.
Result<config::HostTarget> parse_relay_address(const std::string& text, const std::string& origin);

// Applies the settings that concern the loop and every socket. Call it before any socket is made.
Result<void> tune(event::Loop& loop, const config::Tuning& tuning);
// Runs the loop until the table's names have been looked up, or its time for that is over.
void await_names(event::Loop& loop, route::RouteTable& table);

struct CheckedConfig {
  config::Config config;
  kube::Kubeconfig kubeconfig;
  std::string routes;  // a printable summary
};

// Loads the configuration and checks all that needs no binding or dialling. On failure, prints the error and returns
// the exit code. `inspect` gets the table of a configuration that has passed.
std::expected<CheckedConfig, Exit> check_config(const ConfigOptions& options,
                                                const std::function<void(const route::RouteTable&)>& inspect = nullptr);

}  // namespace towline::cli
