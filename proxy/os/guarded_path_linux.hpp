#pragma once

#include <sys/stat.h>

#include <functional>
#include <optional>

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

// The status of the entry itself or, if it does not exist, of the directory in which it would be created.
std::optional<struct stat> status_or_directory(int directory, const std::string& name);

// Writes a new file to disk. It never overwrites or follows a link, and the file is private until `set_rights` has run.
// On failure it leaves nothing behind, and errno says why.
bool create_file(int directory, const std::string& name, std::string_view bytes,
                 const std::function<bool(int file)>& set_rights);

// Like read_text_bytes(), for an open regular file. If `file` is not open, the error comes from errno.
Result<std::string> read_regular_file(const Descriptor& file, const std::filesystem::path& shown);

}  // namespace towline::os
