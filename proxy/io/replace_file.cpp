#include "proxy/io/replace_file.hpp"

#include <fmt/core.h>

#include "config/encoding.hpp"

namespace towline::io {
namespace {

namespace fs = std::filesystem;

constexpr int kMostCopies = 1000;
constexpr const char* kWriteAdvice =
    "The file is unchanged. Check that the disk has room, and that this user may write the file and its directory.";

Result<fs::path> create_beside(const fs::path& model, std::string_view suffix, std::string_view bytes) {
  for (int number = 0;; ++number) {
    auto path = fs::path(model) += number == 0 ? std::string(suffix) : fmt::format("{}.{}", suffix, number);
    const auto error = create_like(model, path, bytes);
    if (!error) return path;
    if (error.kind() != Error::Kind::exists || number == kMostCopies)
      return problem(fmt::format("cannot write {}: {}", config::path_text(path), error.text()), kWriteAdvice);
  }
}

}  // namespace

Result<fs::path> replace_with_backup(const fs::path& path, std::string_view before, std::string_view after) {
  std::error_code ignored;
  const auto real = fs::is_symlink(path, ignored) ? fs::canonical(path, ignored) : path;
  if (!fs::is_regular_file(real, ignored)) {
    return problem(fmt::format("{} is not a regular file", config::path_text(path)), "Only those can be replaced.");
  }
  auto draft = create_beside(real, ".new", after);
  if (!draft) return draft;
  auto backup = create_beside(real, ".bak", before);
  const auto error = backup ? move_over(*draft, real) : Error();
  if (backup && !error) return backup;
  fs::remove(*draft, ignored);
  if (!backup) return backup;
  fs::remove(*backup, ignored);
  return problem(fmt::format("cannot replace {}: {}", config::path_text(path), error.text()), kWriteAdvice);
}

}  // namespace towline::io
