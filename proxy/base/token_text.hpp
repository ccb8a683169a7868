#pragma once

#include <string_view>

namespace towline {

constexpr std::string_view kTokenPrefix = "tl1_";

// Whether `text` may hold an agent's token, and so must not be repeated in a message.
inline bool resembles_token(std::string_view text) {
  static constexpr std::size_t kDigitsBeforeSecret = 56;  // at least this many characters precede a token's secret
  const auto start = text.find(kTokenPrefix);
  return start != std::string_view::npos && text.size() - start > kDigitsBeforeSecret &&
         !text.substr(start, kDigitsBeforeSecret).contains('/');
}

}  // namespace towline
