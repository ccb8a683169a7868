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

// Empty when it is not set.
std::string environment(const char* name);

std::filesystem::path own_executable();
// Reads as the program that is running, even if somebody has since replaced own_executable().
std::filesystem::path own_image();
// Root, or an elevated administrator.
bool is_privileged();

std::uint64_t process_id();

// Programs that this one starts do not get the file. On Windows, one that held it would bar its renaming and removal.
void keep_from_children(std::FILE* file);
// Nothing for a pipe, a terminal and the like.
std::optional<std::uint64_t> regular_file_size(std::FILE* file);
// The next write goes to the new end.
void truncate_file(std::FILE* file, std::uint64_t size);

// A message of sd_notify(3), if a service manager is waiting for such.
void tell_service_manager(std::string_view message);
bool has_service_manager();
bool stderr_is_journal();

enum class Output : std::uint8_t { out, err };

// Blocks until all is written. False when nobody reads any more.
bool write_output(Output output, std::string_view utf8);
bool is_terminal(Output output);
// Whether stdin is a terminal that this process may read and set, as one in the background may not.
bool has_keyboard();
bool shows_colour(Output output);

struct TerminalSize {
  std::size_t columns = 0;
  std::size_t rows = 0;
};

// That of stdout, if it has one.
std::optional<TerminalSize> terminal_size();

}  // namespace towline::os
