#pragma once

#include <filesystem>
#include <string_view>

#include "config/problem.hpp"
#include "proxy/io/error.hpp"

namespace towline::io {

// Gives a user's file new contents, at once or not at all, with its owner and rights as before. A link is followed.
// Returns the backup, which holds `before` under a name that was free. It blocks.
Result<std::filesystem::path> replace_with_backup(const std::filesystem::path& path, std::string_view before,
                                                  std::string_view after);

// For the above. It never overwrites, and leaves nothing behind when it fails.
Error create_like(const std::filesystem::path& model, const std::filesystem::path& path, std::string_view bytes);
Error move_over(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace towline::io
