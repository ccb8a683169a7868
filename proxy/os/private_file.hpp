#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "proxy/base/problem.hpp"

// Files that only their owner may read. All of this blocks.
namespace towline::os {

// Where this user's state is kept by default. Empty when the user has no home.
std::filesystem::path user_state_directory();
// The same for the user who ran sudo; otherwise empty.
std::filesystem::path sudo_user_state_directory();

// The sole right to change the files of a directory. It ends with this object, or with the process.
class PrivateDirectory {
 public:
  // Makes the directory if it is missing, and waits a few seconds for another holder.
  static Result<std::unique_ptr<PrivateDirectory>> lock(const std::filesystem::path& path);
  virtual ~PrivateDirectory() = default;

  // After a crash the file is the old or the new one. It keeps its owner; a new one gets the directory's.
  virtual Result<void> replace(const std::string& name, std::string_view bytes) = 0;
};

}  // namespace towline::os
