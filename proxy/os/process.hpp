#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace towline::os {

// Call first in main. Returns the arguments after the program's name, as UTF-8.
std::vector<std::string> prepare_process(int argc, char** argv);

// Raises the soft limit on descriptors to the hard one, and returns how many more can be opened.
std::size_t free_descriptors();

// The value of an environment variable, or empty if it is not set.
std::string environment(const char* name);

std::filesystem::path own_executable();
// A path for reading the running program's bytes, even if the file at own_executable() has since been replaced.
std::filesystem::path own_image();
// Whether this process runs as root or as an elevated administrator.
bool is_privileged();

std::uint64_t process_id();
// Ends the process without any cleaning up, which other threads might be in the way of.
[[noreturn]] void exit_at_once(int code);

// Stops child processes from inheriting the file. On Windows, a child that held it would block renaming and removal.
void keep_from_children(std::FILE* file);
// The size of a regular file. Nothing for a pipe, a terminal and the like.
std::optional<std::uint64_t> regular_file_size(std::FILE* file);
// Cuts the file to `size` bytes. The next write goes to the new end.
void truncate_file(std::FILE* file, std::uint64_t size);

// Sends an sd_notify(3) message, if a service manager is listening.
void tell_service_manager(std::string_view message);
bool has_service_manager();
bool stderr_is_journal();

enum class Output : std::uint8_t { out, err };

// Blocks until everything is written. Returns false if the reader has gone.
bool write_output(Output output, std::string_view utf8);
bool is_terminal(Output output);
// Whether stdin is a terminal that this process may read and configure. A background process may not.
bool has_keyboard();
bool shows_colour(Output output);

struct TerminalSize {
  std::size_t columns = 0;
  std::size_t rows = 0;
};

// The size of stdout's terminal, if stdout is one.
std::optional<TerminalSize> terminal_size();

}  // namespace towline::os
