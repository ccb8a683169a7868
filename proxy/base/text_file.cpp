#include "proxy/base/text_file.hpp"

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <system_error>

#include "proxy/base/encoding.hpp"
#include "proxy/base/token_text.hpp"

namespace towline {

Problem cannot_read(const std::string& name, int code) {
  return {.what = fmt::format("cannot read {}: {}", name, std::generic_category().message(code)),
          .fix = "Check the path, and that this user may read the file."};
}

Result<std::string> read_text_bytes(std::istream& input, const std::string& name) {
  static constexpr std::size_t kMax = std::size_t{1024} * 1024;
  // Read up to the limit instead of asking for the size, so that the limit also holds for a pipe or a device.
  std::string bytes;
  for (std::array<char, 4096> piece{}; input && bytes.size() <= kMax;) {
    bytes.append(piece.data(), static_cast<std::size_t>(input.read(piece.data(), piece.size()).gcount()));
  }
  if (input.bad()) return std::unexpected(cannot_read(name));
  if (bytes.size() > kMax) {
    return problem(fmt::format("{} is larger than 1 MiB", name),
                   "That is the limit. Check that this is the right file.");
  }
  if (SavedText::open(bytes).text.contains('\0')) {
    return problem(fmt::format("{} is not a text file", name),
                   "Check that it is the right file, and save it as UTF-8.");
  }
  return bytes;
}

Result<std::string> read_text_bytes(const std::string& path) {
  // A path may also come from the environment or from another file, and the errors below repeat it.
  if (const auto named = refuse_token("the file's name", path); !named) return std::unexpected(named.error());
  std::error_code ignored;
  if (std::filesystem::is_directory(to_path(path), ignored)) {
    return problem(fmt::format("cannot read {}: it is a directory", path), "Name a file in it.");
  }
  std::ifstream file(to_path(path), std::ios::binary);
  return file.is_open() ? read_text_bytes(file, path) : std::unexpected(cannot_read(path));
}

Result<std::string> read_text_file(const std::string& path) {
  const auto bytes = read_text_bytes(path);
  return bytes ? decode_text(*bytes) : bytes;
}

}  // namespace towline
