#pragma once

#include <cstdint>
#include <string>

#include "config/config.hpp"
#include "config/settings.hpp"

namespace towline::cli {

enum class Exit : std::uint8_t { success = 0, failure = 1, bad_input = 2 };

struct LogFlags {
  std::string level = "info";
  std::string format = "text";
  std::string file;
};

struct ServiceFlags {
  std::string name = "towline";
  std::vector<std::string> arguments;
  bool dry_run = false;
  bool public_networks = false;
  bool worker = false;
};

// A command line, parsed but not yet checked.
struct Invocation {
  Exit (*command)(const Invocation&) = nullptr;
  std::string file;
  config::Settings settings;  // from flags
  LogFlags log;
  ServiceFlags service;
  std::vector<std::string> canonical;  // the command, its flags and targets; without FILE and --log-file
  bool unattended = false;             // it runs as a Windows service
};

Exit run_command_line(std::vector<std::string> arguments, bool unattended);

// The Config that the file and the flags describe together; flags win.
Result<config::Config> load_config(const Invocation& invocation);

struct Checked {
  config::Config config;
  std::string routes;  // for people to read
};

// All that can be checked without binding or dialling. A problem has been reported when this returns.
std::expected<Checked, Exit> check_config(const Invocation& invocation);

// `forward` and `run`.
Exit serve(const Invocation& invocation);
Exit check(const Invocation& invocation);
Exit install_service(const Invocation& invocation);
Exit uninstall_service(const Invocation& invocation);
Exit run_service(const Invocation& invocation);

}  // namespace towline::cli
