#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

// Lines are queued for a thread of their own, so a slow reader costs lines and never traffic.
namespace towline::log {

enum class Level : std::uint8_t { debug, info, warning, error, off };

struct Options {
  Level level = Level::info;
  bool json = false;
  std::string file;  // empty: stderr
};

// Until this is called, nothing is logged.
Result<void> start(const Options& options);
// Waits a bounded time for the queue to empty. False if the writer is stuck; the process must then skip its
// exit handlers, which would wait for it.
bool finish();

bool enabled(Level level);
// Control characters in `message` are escaped.
void write(Level level, std::string_view message);

template <class... Args>
void at(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::debug, format, std::forward<Args>(args)...);
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::info, format, std::forward<Args>(args)...);
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::warning, format, std::forward<Args>(args)...);
}

}  // namespace towline::log
