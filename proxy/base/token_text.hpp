#pragma once

#include <filesystem>
#include <string_view>

#include "proxy/base/problem.hpp"

namespace towline {

constexpr std::string_view kTokenPrefix = "tl1_";

// Whether `text` may hold an agent's token, and so must not be repeated in a message.
bool resembles_token(std::string_view text);

// Fails if a flag's or a key's `value` is a token, unless it names a file in `directory`. Call it before the value is
// parsed: a message could quote a piece of it, and a piece is not recognised as a token.
Result<void> refuse_token(std::string_view origin, std::string_view value, const std::filesystem::path& directory = {});

}  // namespace towline
