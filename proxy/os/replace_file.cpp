#include "proxy/os/replace_file.hpp"

#include <fmt/core.h>

#include "proxy/base/encoding.hpp"

namespace towline::os {
namespace {

constexpr int kMaxCopies = 1000;
constexpr const char* kWriteAdvice =
    "The file is unchanged. Check that the disk has room, and that this user may write the file and its directory.";

// Writes `bytes` beside `file`, under the first free suffix of `stem`, `stem`.1 and so on. Returns that suffix.
Result<std::string> create_beside(const ReplacedFile& file, const std::string& stem, std::string_view bytes) {
  for (int number = 0;; ++number) {
    auto suffix = number == 0 ? stem : fmt::format("{}.{}", stem, number);
    const auto error = file.create(suffix, bytes);
    if (!error) return suffix;
    if (error.kind() != Error::Kind::exists || number == kMaxCopies)
      return problem(fmt::format("cannot write {}{}: {}", path_text(file.path), suffix, error.text()), kWriteAdvice);
  }
}

}  // namespace

Result<std::filesystem::path> replace_with_backup(const std::filesystem::path& path, std::string_view before,
                                                  std::string_view after) {
  const auto file = ReplacedFile::open(path);
  if (!file) return std::unexpected(file.error());
  if (file->contents != before)
    return problem(fmt::format("{} has changed since it was read", path_text(path)), "Run this again.");
  const auto draft = create_beside(*file, ".new", after);
  if (!draft) return std::unexpected(draft.error());
  const auto backup = create_beside(*file, ".bak", before);
  const auto error = backup ? file->replace_by(*draft) : Error();
  if (backup && !error) return std::filesystem::path(file->path) += *backup;
  file->remove(*draft);
  if (!backup) return std::unexpected(backup.error());
  file->remove(*backup);
  return problem(fmt::format("cannot replace {}: {}", path_text(path), error.text()), kWriteAdvice);
}

}  // namespace towline::os
