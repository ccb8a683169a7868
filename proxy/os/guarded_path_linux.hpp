#pragma once

#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/guarded_path.hpp"

namespace towline::os {

// Where a path leads, with its links checked and resolved. The directory stays the same one whatever is renamed.
struct ResolvedPath {
  // It follows no link that has appeared since.
  [[nodiscard]] Descriptor open(int flags) const;

  Descriptor directory;
  std::string name;
  std::filesystem::path shown;  // for messages
};

// Its last part need not exist.
Result<ResolvedPath> resolve_path(const std::filesystem::path& path);

// As config::read_text_bytes. A `file` that is not open is reported by errno.
Result<std::string> read_regular_file(const Descriptor& file, const std::filesystem::path& shown);

}  // namespace towline::os
