#include "proxy/base/duration.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "proxy/base/text.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

struct Unit {
  std::string_view symbol;
  std::string_view abbreviation;
  std::string_view word;
  Duration length;
};

constexpr std::array<Unit, 5> kUnits{{{"d", "day", "day", 24h},
                                      {"h", "hr", "hour", 1h},
                                      {"m", "min", "minute", 1min},
                                      {"s", "sec", "second", 1s},
                                      {"ms", "msec", "millisecond", 1ms}}};
constexpr Duration kLongestDuration = 365 * 24h;

const Unit* find_unit(std::string_view name) {
  const auto singular = name.size() > 2 && name.ends_with('s') ? name.substr(0, name.size() - 1) : name;
  const auto* unit = std::ranges::find_if(
      kUnits, [&](const Unit& u) { return name == u.symbol || singular == u.abbreviation || singular == u.word; });
  return unit == kUnits.end() ? nullptr : unit;
}

std::string_view take_until(std::string_view& text, std::size_t end) {
  const auto taken = text.substr(0, end);
  text.remove_prefix(taken.size());
  return trim(taken);
}

}  // namespace

Result<Duration> parse_duration(std::string_view text) {
  static constexpr std::string_view kDigits = "0123456789.";
  const auto folded = lower(trim(text));
  if (const auto number = parse_number(folded)) {
    if (*number == 0) return Duration{0};
    return problem(fmt::format("{} has no unit", quote(text)), fmt::format("For seconds, write \"{}s\".", *number));
  }
  std::string_view rest = folded;
  double total = 0;
  do {
    const auto digits = take_until(rest, rest.find_first_not_of(kDigits));
    const auto* unit = find_unit(take_until(rest, rest.find_first_of(kDigits)));
    double count = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
    if (unit == nullptr || error != std::errc{} || end != digits.end()) {
      return problem(fmt::format("{} is not a duration", quote(text)),
                     R"(Write a number and a unit, such as "500ms", "30s", "5m" or "1h".)");
    }
    total += count * static_cast<double>(unit->length.count());
  } while (!rest.empty());
  if (total > static_cast<double>(kLongestDuration.count())) {
    return problem(fmt::format("{} is too long", quote(text)), "The longest duration is \"365d\".");
  }
  // Zero means "off", so a tiny value must not round to it.
  return std::max(Duration{std::llround(total)}, Duration{total > 0 ? 1 : 0});
}

std::string duration_text(Duration duration) {
  if (duration == 0ms) return "0s";
  const auto* unit = std::ranges::find_if(kUnits, [&](const Unit& u) { return duration % u.length == 0ms; });
  return fmt::format("{}{}", duration / unit->length, unit->symbol);
}

}  // namespace towline
