#include "config/text_file.hpp"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "config/encoding.hpp"
#include "config/tunnel.hpp"

namespace towline::config {

Result<std::string> read_text_file(const std::string& path) {
  static constexpr std::size_t kLargest = std::size_t{1024} * 1024;
  std::error_code ignored;
  if (resembles_token(path) && !std::filesystem::exists(to_path(path), ignored)) {
    return problem("that is a token, not a file", "Give it to `towline agent` with --token.");
  }
  if (std::filesystem::is_directory(to_path(path), ignored)) {
    return problem(fmt::format("cannot read {}: it is a directory", path), "Name a file in it.");
  }
  // Reading, not asking for the size, also bounds a pipe or a device.
  std::string bytes;
  std::ifstream file(to_path(path), std::ios::binary);
  for (std::array<char, 4096> piece{}; file && bytes.size() <= kLargest;) {
    bytes.append(piece.data(), static_cast<std::size_t>(file.read(piece.data(), piece.size()).gcount()));
  }
  if (!file.is_open() || file.bad()) {
    return problem(fmt::format("cannot read {}: {}", path, std::generic_category().message(errno)),
                   "Check the path, and that this user may read the file.");
  }
  if (bytes.size() > kLargest) {
    return problem(fmt::format("{} is larger than 1 MiB", path),
                   "That is the limit. Check that this is the right file.");
  }
  auto text = decode_text(bytes);
  if (text.contains('\0')) {
    return problem(fmt::format("{} is not a text file", path),
                   "Check that it is the right file, and save it as UTF-8.");
  }
  return text;
}

}  // namespace towline::config
