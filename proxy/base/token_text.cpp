#include "proxy/base/token_text.hpp"

#include <fmt/core.h>

#include "proxy/base/encoding.hpp"

namespace towline {

bool resembles_token(std::string_view text) {
  static constexpr std::size_t kDigitsBeforeSecret = 56;  // at least this many characters precede a token's secret
  const auto start = text.find(kTokenPrefix);
  return start != std::string_view::npos && text.size() - start > kDigitsBeforeSecret &&
         !text.substr(start, kDigitsBeforeSecret).contains('/');
}

Result<void> refuse_token(std::string_view origin, std::string_view value, const std::filesystem::path& directory) {
  std::error_code ignored;
  if (!resembles_token(value) || std::filesystem::exists(directory / to_path(value), ignored)) return {};
  return problem(fmt::format("{}: that is a token, which does not belong here", origin),
                 "Save it in a file, and give that to `towline agent` with --token-file or `token_file`.");
}

}  // namespace towline
