#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "proxy/base/problem.hpp"

// The log. Lines are queued and written by a separate thread, so a slow reader loses lines but never stalls traffic.
namespace towline::log {

enum class Level : std::uint8_t { debug, info, warning, error, off };

// In the order of Level.
constexpr std::array<std::string_view, 5> kLevelNames{"debug", "info", "warning", "error", "off"};
inline constexpr std::array kFormatNames{"text", "json"};

struct Options {
  Level level = Level::info;
  bool json = false;
  std::string file;  // empty for stderr
};

// Starts the log. Nothing is logged before this call.
Result<void> start(const Options& options);
// Waits a bounded time for the queue to empty. False if the writer is stuck; the process must then skip its
// exit handlers, which would wait for it.
bool finish();

// Waits a moment for the queued lines to be written.
void flush();

Level level();
void set_level(Level level);
bool enabled(Level level);
// Queues one line, with its control characters escaped.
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
