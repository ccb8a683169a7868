#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "proxy/base/error.hpp"
#include "proxy/base/problem.hpp"

namespace towline::os {

// Gives a user's file new contents, at once or not at all, with its owner and rights as before. A link is followed
// as in guarded_path.hpp. Returns the backup, which holds `before` under a name that was free. It blocks.
Result<std::filesystem::path> replace_with_backup(const std::filesystem::path& path, std::string_view before,
                                                  std::string_view after);

// For the above: the file, and others beside it, whose names are its own with a suffix.
class ReplacedFile {
 public:
  // Fails unless it is a regular file that still holds `contents`.
  static Result<std::unique_ptr<ReplacedFile>> open(const std::filesystem::path& path, std::string_view contents);
  virtual ~ReplacedFile() = default;

  [[nodiscard]] virtual std::filesystem::path path() const = 0;
  // With the file's owner and rights. It never overwrites, and leaves nothing behind when it fails.
  virtual Error create(const std::string& suffix, std::string_view bytes) = 0;
  virtual Error replace_by(const std::string& suffix) = 0;
  virtual void remove(const std::string& suffix) = 0;

 protected:
  static Result<void> check_unchanged(const std::filesystem::path& path, const Result<std::string>& now,
                                      std::string_view before);
};

}  // namespace towline::os
