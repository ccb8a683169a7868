#pragma once

#include <expected>
#include <string>
#include <utility>

namespace towline {

// A failure as the user reads it: what went wrong and why, then what to do about it.
struct Problem {
  std::string what;
  std::string fix;  // may have several lines
};

template <class T>
using Result = std::expected<T, Problem>;

// Returns "origin: what", or just `what` if the origin is empty.
inline std::string located(const std::string& origin, const std::string& what) {
  return origin.empty() ? what : origin + ": " + what;
}

inline std::unexpected<Problem> problem(std::string what, std::string fix) {
  return std::unexpected(Problem{.what = std::move(what), .fix = std::move(fix)});
}

}  // namespace towline
