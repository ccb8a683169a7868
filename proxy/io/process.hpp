#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace towline::io {

// Call first in main. Returns the arguments after the program's name, as UTF-8.
std::vector<std::string> prepare_process(int argc, char** argv);

// Raises the soft limit on descriptors to the hard one, and returns how many more can be opened.
std::size_t free_descriptors();

enum class Output : std::uint8_t { out, err };

// Blocks until all is written. False when nobody reads any more.
bool write_output(Output output, std::string_view utf8);
bool shows_colour(Output output);

}  // namespace towline::io
