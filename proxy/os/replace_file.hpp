#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "proxy/base/error.hpp"
#include "proxy/base/problem.hpp"

namespace towline::os {

// Atomically replaces the contents of a user's file, keeping its owner and permissions. Links are followed as in
// guarded_path.hpp. Returns the path of the backup, which holds `before` under a previously unused name. It blocks.
Result<std::filesystem::path> replace_with_backup(const std::filesystem::path& path, std::string_view before,
                                                  std::string_view after);

// The platform's part of replace_with_backup(): operates on the file and on siblings named as the file plus a suffix.
struct ReplacedFile {
  struct Native;

  // Opens and reads `path`, which must be a regular file.
  static Result<ReplacedFile> open(const std::filesystem::path& path);
  // Creates a sibling with the file's owner and permissions. Never overwrites, and leaves nothing behind on failure.
  [[nodiscard]] Error create(const std::string& suffix, std::string_view bytes) const;
  [[nodiscard]] Error replace_by(const std::string& suffix) const;
  void remove(const std::string& suffix) const;

  std::filesystem::path path;  // where its links lead
  std::string contents;
  std::shared_ptr<const Native> native;  // whatever else the platform needs
};

}  // namespace towline::os
