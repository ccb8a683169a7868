#pragma once

#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/guarded_path.hpp"

namespace towline::os {

// A path with its links checked and resolved. It holds the parent directory open, so later renames cannot redirect it.
struct ResolvedPath {
  // Opens the file, without following a link that has appeared since the path was resolved.
  [[nodiscard]] Descriptor open(int flags) const;

  Descriptor directory;
  std::string name;
  std::filesystem::path shown;  // for messages
};

// Checks and resolves the links in `path`. Its last component need not exist.
Result<ResolvedPath> resolve_path(const std::filesystem::path& path);

// Like read_text_bytes(), for an open regular file. If `file` is not open, the error comes from errno.
Result<std::string> read_regular_file(const Descriptor& file, const std::filesystem::path& shown);

}  // namespace towline::os
