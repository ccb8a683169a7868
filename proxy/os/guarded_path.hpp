#pragma once

#include <filesystem>
#include <string>

#include "proxy/base/problem.hpp"

// For root or an administrator, who works in directories that another account can write. That account could plant a
// link there, to have a file that is closed to it read or replaced. So such a link is followed only to that account's
// own files. An ordinary user follows every link. All of this blocks.
namespace towline::os {

// Fails if the path has a link that must not be followed. The file need not exist.
Result<void> check_links(const std::filesystem::path& path);

// As config::read_text_file, after that check. On Linux, no link can be planted between the two.
Result<std::string> read_guarded_file(const std::filesystem::path& path);

}  // namespace towline::os
