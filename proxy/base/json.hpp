#pragma once

#include <nlohmann/json.hpp>

// Helpers that read JSON of any shape without exceptions. A missing or wrongly typed value reads as null or empty.
namespace towline {

using Json = nlohmann::json;

inline Json parse_json(const std::string& text) {
  return Json::parse(text, nullptr, false);
}

template <class... Keys>
const Json& member(const Json& object, const char* key, Keys... deeper) {
  static const Json null;
  const auto found = object.find(key);
  if constexpr (sizeof...(deeper) == 0) {
    return found == object.end() ? null : *found;
  } else {
    return member(found == object.end() ? null : *found, deeper...);
  }
}

inline std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

inline double number_at(const Json& object, const char* key) {
  return member(object, key).is_number() ? member(object, key).get<double>() : 0;
}

// The value as a port number, or zero if it is not one.
inline std::uint16_t port_of(const Json& value) {
  return value.is_number_unsigned() && value.get<std::uint64_t>() <= UINT16_MAX ? value.get<std::uint16_t>() : 0;
}

template <class Value>
std::string json_text(const Value& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace towline
