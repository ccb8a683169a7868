#pragma once

#include <filesystem>
#include <string>

#include "proxy/base/problem.hpp"

// Protects root or an administrator from link attacks in directories that another account can write. That account could
// plant a link there, to have towline read or replace a file that the account cannot access. So such a link is followed
// only to that account's own files. An ordinary user follows every link. These functions block.
namespace towline::os {

// Fails if the path has a link that must not be followed. The file need not exist.
Result<void> check_links(const std::filesystem::path& path);

// Like read_text_file(), after check_links(). On Linux, no link can be planted between the check and the read.
Result<std::string> read_guarded_file(const std::filesystem::path& path);

}  // namespace towline::os
