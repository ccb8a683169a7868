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
class ReplacedFile {
 public:
  // Opens `path`. Fails unless it is a regular file that still holds `contents`.
  static Result<std::unique_ptr<ReplacedFile>> open(const std::filesystem::path& path, std::string_view contents);
  virtual ~ReplacedFile() = default;

  [[nodiscard]] virtual std::filesystem::path path() const = 0;
  // Creates a sibling with the file's owner and permissions. Never overwrites, and leaves nothing behind on failure.
  virtual Error create(const std::string& suffix, std::string_view bytes) = 0;
  virtual Error replace_by(const std::string& suffix) = 0;
  virtual void remove(const std::string& suffix) = 0;

 protected:
  static Result<void> check_unchanged(const std::filesystem::path& path, const Result<std::string>& now,
                                      std::string_view before);
};

}  // namespace towline::os
