#include "config/settings.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/cluster/distributions/table.hpp"

namespace towline::config {
namespace {

std::string manual_page(const std::string& name) {
  return read_text_file(TOWLINE_SOURCE_DIR "/docs/" + name).value();
}

// The cells of each row of the reference's tables of settings: flag, key, default and meaning.
std::vector<std::vector<std::string>> reference_rows() {
  const auto page = manual_page("reference/reference.md");
  const auto start = page.find("## Settings");
  std::vector<std::vector<std::string>> rows;
  for (const auto line : split(std::string_view(page).substr(start, page.find("### Presets") - start), '\n')) {
    const auto cells = split(line, '|');
    if (cells.size() == 6 && !cells[1].starts_with("Flag") && cells[1] != "---")
      rows.emplace_back(cells.begin() + 1, cells.end() - 1);
  }
  return rows;
}

std::string code(std::string_view word) {
  return "`" + std::string(word) + "`";
}

bool describes(const std::vector<std::string>& row, const Setting& setting) {
  return (setting.long_flag().empty() || row[0].contains(code(setting.long_flag()))) &&
         (!setting.has_key || row[1].contains(code(setting.key)));
}

TEST_CASE("the reference has each setting's flag, key and default") {
  const auto rows = reference_rows();
  for (const auto& setting : settings()) {
    CAPTURE(setting.key);
    const auto row = std::ranges::find_if(rows, [&](const auto& each) { return describes(each, setting); });
    REQUIRE(row != rows.end());
    CHECK((setting.default_value.empty() || (*row)[2] == code(setting.default_value)));
  }
}

TEST_CASE("the reference has no key that is not a setting") {
  for (const auto& row : reference_rows()) {
    for (const auto key : split(row[1], ',')) {
      CAPTURE(key);
      CHECK(
          (key.empty() || std::ranges::any_of(settings(), [&](const Setting& each) { return code(each.key) == key; })));
    }
  }
}

TEST_CASE("the manual says which settings a reload cannot change") {
  const auto page = manual_page("operating/operating.md");
  const auto start = page.find("- These need an [upgrade]");
  const auto sentence = page.substr(start, page.find(".\n", start) - start);
  for (const auto& setting : settings()) {
    CAPTURE(setting.key);
    CHECK(sentence.contains(code(setting.key)) == (setting.has_key && setting.reload != Setting::Reload::applies));
  }
}

TEST_CASE("the reference has each distribution's preset, with its ports") {
  const auto page = manual_page("reference/reference.md");
  const auto lines = split(std::string_view(page).substr(page.find("### Presets")), '\n');
  for (const auto& preset : cluster::presets()) {
    CAPTURE(preset.name);
    const auto row = std::ranges::find_if(lines, [&](auto line) { return line.contains(code(preset.name)); });
    REQUIRE(row != lines.end());
    CHECK(row->ends_with("| " + list_text(preset.ports) + " |"));
  }
}

template <std::size_t... Index>
std::vector<std::string_view> target_words(std::index_sequence<Index...> /*kinds*/) {
  return {std::variant_alternative_t<Index + 1, TargetSpec>::kWord...};
}

TEST_CASE("the reference has each kind of target") {
  const auto page = manual_page("reference/reference.md");
  for (const auto word : target_words(std::make_index_sequence<std::variant_size_v<TargetSpec> - 1>())) {
    CAPTURE(word);
    CHECK(page.find("\n- `" + std::string(word), page.find("### Targets")) < page.find("## The file"));
  }
}

TEST_CASE("the reference says which words cannot name a host") {
  const auto page = manual_page("reference/reference.md");
  const auto end = page.find(" are reserved words");
  REQUIRE(end != std::string::npos);
  const auto start = page.rfind('\n', end);
  const auto listed = page.substr(start, end - start);
  const auto words = target_words(std::make_index_sequence<std::variant_size_v<TargetSpec> - 1>());
  for (const auto word : words) CHECK(listed.contains(code(word)));
  CHECK(std::ranges::count(listed, '`') == 2 * std::ssize(words));
}

}  // namespace
}  // namespace towline::config
