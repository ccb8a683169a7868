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

// A command line, parsed but not yet checked.
struct Invocation {
  Exit (*command)(const Invocation&) = nullptr;
  std::string file;
  config::Settings settings;  // from flags
  LogFlags log;
};

// The Config that the file and the flags describe together; flags win.
Result<config::Config> load_config(const Invocation& invocation);

// `forward` and `run`.
Exit serve(const Invocation& invocation);
Exit check(const Invocation& invocation);

}  // namespace towline::cli
