#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "proxy/base/problem.hpp"

// Files that only their owner may read. These functions block.
namespace towline::os {

// Where this user's state is kept by default. Empty when the user has no home.
std::filesystem::path user_state_directory();
// The default state directory of the user who ran sudo. Empty when not run through sudo.
std::filesystem::path sudo_user_state_directory();
// If stdout is a file, leaves it to its owner alone. The shell has made it, and by default others may read it.
void make_stdout_private();

// An exclusive lock for changing the files of a directory. It is released when this object or the process ends.
class PrivateDirectory {
 public:
  // Takes the lock, creating the directory if needed. Waits a few seconds if another process holds it.
  static Result<std::unique_ptr<PrivateDirectory>> lock(const std::filesystem::path& path);
  virtual ~PrivateDirectory() = default;

  // Replaces a file atomically: after a crash it has the old or the new contents. An existing file keeps its owner; a
  // new one gets the directory's.
  virtual Result<void> replace(const std::string& name, std::string_view bytes) = 0;
};

}  // namespace towline::os
