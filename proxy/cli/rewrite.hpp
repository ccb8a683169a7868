#pragma once

#include "proxy/base/encoding.hpp"
#include "proxy/cli/command.hpp"
#include "proxy/cluster/rewrite.hpp"

namespace towline::cli {

// A file, and what it is to become.
struct FileRewrite {
  // One on each line, indented.
  [[nodiscard]] std::string changes() const;
  // Saves it, if it differs. Returns what to tell the user.
  [[nodiscard]] Result<std::string> save() const;

  std::string file;
  std::string before;
  SavedText::Encoding encoding = SavedText::Encoding::bytes;
  cluster::Rewritten after;
};

// It writes nothing. A problem has been reported when this returns.
std::expected<FileRewrite, Exit> plan_rewrite(cluster::RewriteRequest request);

}  // namespace towline::cli
