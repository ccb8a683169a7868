#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"

// What the user wrote, in flags or in a file, before anything is checked. validate() makes a Config of it.
namespace towline::config {

// The values of one section: the top level, [gateway] or one route. A key that is not in settings() aborts.
class RawSection {
 public:
  std::vector<RawValue>& operator[](std::string_view key) { return values_[find_setting(key).key]; }
  const std::vector<RawValue>& operator[](std::string_view key) const {
    static const std::vector<RawValue> none;
    const auto found = values_.find(find_setting(key).key);
    return found == values_.end() ? none : found->second;
  }
  // The value of a single-valued setting, or null if it was not given.
  [[nodiscard]] const RawValue* find(std::string_view key) const {
    const auto& values = (*this)[key];
    return values.empty() ? nullptr : &values.back();
  }
  // The text of a single-valued setting, or empty if it was not given.
  [[nodiscard]] std::string text(std::string_view key) const { return find(key) == nullptr ? "" : find(key)->text; }

  std::string origin;  // the file and line of the section; empty for flags

 private:
  std::map<std::string_view, std::vector<RawValue>> values_;
};

struct RawRoute : RawSection {
  bool agent = false;  // true for an [[agent]] section, whose clients come from a gateway
};

struct RawConfig {
  RawSection process;
  std::optional<RawSection> gateway;
  std::vector<RawRoute> routes;
};

}  // namespace towline::config
