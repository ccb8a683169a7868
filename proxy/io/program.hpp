#pragma once

#include <cstdint>
#include <expected>
#include <optional>
#include <string>
#include <vector>

#include "config/duration.hpp"

namespace towline::io {

struct Finished {
  std::int64_t exit_code = 0;
  std::string out;
  std::string err;
  std::optional<Duration> killed_after;  // then the exit code is not 0
};

// Runs a program to its end, without a shell or a window. It blocks, so on a loop it belongs in a Job. The program
// gets a stdin that stays open and empty, and is killed after `limit`; on Windows it also dies with this process.
// Output past 1 MiB is dropped. The error says why it did not start.
std::expected<Finished, std::string> run_program(const std::vector<std::string>& arguments,
                                                 std::optional<Duration> limit);

// What the program said, decoded, on one line and cut short.
std::string last_words(const Finished& finished);

// The full path of a system program. The current directory is never searched.
std::optional<std::string> find_program(const std::string& name);

}  // namespace towline::io
