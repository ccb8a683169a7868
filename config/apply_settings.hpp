#pragma once

#include <fmt/core.h>

#include "config/settings.hpp"
#include "proxy/base/text.hpp"

namespace towline::config {

inline std::unexpected<Problem> with_origin(const std::string& origin, const Problem& found) {
  return problem(located(origin, found.what), found.fix);
}

// Parses one setting's values into `holder`, or its default if none was given.
template <class Holder>
Result<void> apply_setting(const Setting& setting, const std::vector<RawValue>& given, Holder& holder) {
  const auto store = std::get<Field<Holder>>(setting.field).store;
  if (given.empty() && !setting.default_value.empty())
    return store({.text = std::string(setting.default_value), .origin = ""}, holder);
  const bool has_commas = setting.shape == Setting::Shape::list && !setting.is_secret;
  std::size_t count = 0;
  for (const auto& [text, origin] : given) {
    auto items = has_commas ? split(text, ',') : std::vector<std::string_view>{text};
    if (items.size() > 1 && items.back().empty()) items.pop_back();
    for (const auto item : items) {
      if (++count > kMaxList)
        return with_origin(origin, {"the list is too long", fmt::format("A list has at most {} items.", kMaxList)});
      if (const auto stored = store({.text = std::string(item), .origin = origin}, holder); !stored)
        return with_origin(origin, stored.error());
    }
  }
  return {};
}

// Stores every setting whose field is in `Holder`.
template <class Holder>
Result<void> apply_settings(const RawSection& raw, Holder& holder) {
  for (const bool first : {true, false}) {
    for (const auto& setting : settings()) {
      if (setting.stored_first != first || !std::holds_alternative<Field<Holder>>(setting.field)) continue;
      if (auto applied = apply_setting(setting, raw[setting.key], holder); !applied) return applied;
    }
  }
  return {};
}

}  // namespace towline::config
