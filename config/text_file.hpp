#pragma once

#include <string>

#include "config/problem.hpp"

namespace towline::config {

// A file of at most 1 MiB, decoded by decode_text().
Result<std::string> read_text_file(const std::string& path);

}  // namespace towline::config
