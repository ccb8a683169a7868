#include "config/raw_config.hpp"

#include "config/settings.hpp"

namespace towline::config {

std::vector<RawValue>& RawSection::operator[](std::string_view key) {
  return values_[find_setting(key).key];
}

const std::vector<RawValue>& RawSection::operator[](std::string_view key) const {
  static const std::vector<RawValue> none;
  const auto found = values_.find(find_setting(key).key);
  return found == values_.end() ? none : found->second;
}

const RawValue* RawSection::find(std::string_view key) const {
  const auto& values = (*this)[key];
  return values.empty() ? nullptr : &values.back();
}

std::string RawSection::text(std::string_view key) const {
  const auto* value = find(key);
  return value == nullptr ? "" : value->text;
}

}  // namespace towline::config
