#pragma once

#include "proxy/base/encoding.hpp"
#include "proxy/cli/command.hpp"
#include "proxy/cluster/rewrite/rewrite.hpp"

namespace towline::cli {

// A planned rewrite of one file: its contents before and after.
struct FileRewrite {
  // The list of changes, one on each line, indented.
  [[nodiscard]] std::string changes() const;
  // Writes the new contents and keeps a backup, unless nothing changes. Returns the message for the user.
  [[nodiscard]] Result<std::string> save() const;

  std::string file;
  std::string before;
  SavedText::Encoding encoding = SavedText::Encoding::bytes;
  cluster::Rewritten after;
};

// Reads the file, or stdin for "-", and computes its rewrite without writing anything. On failure, prints the error and
// returns the exit code.
std::expected<FileRewrite, Exit> plan_rewrite(cluster::RewriteRequest request);

}  // namespace towline::cli
