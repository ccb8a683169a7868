#include "config/toml_reader.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "config/settings.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/token_text.hpp"

namespace towline::config {
namespace {

constexpr int kMaxDepth = 16;
constexpr int kMaxDots = 4096;
constexpr std::string_view kRouteExample =
    R"(A route is a line [[route]] followed by its keys, such as to = "172.29.77.2".)";

// The index of the last character of the string or comment that starts at `start`.
std::size_t skip(std::string_view text, std::size_t start) {
  const char mark = text[start];
  if (mark == '#') return std::min(text.find('\n', start), text.size()) - 1;
  const std::string triple(3, mark);
  const bool multi_line = text.substr(start).starts_with(triple);
  for (auto at = start + (multi_line ? 3 : 1); at < text.size(); ++at) {
    if (mark == '"' && text[at] == '\\') {
      ++at;
    } else if (multi_line && text.substr(at).starts_with(triple)) {
      return std::min(text.find_first_not_of(mark, at), text.size()) - 1;
    } else if (!multi_line && (text[at] == mark || text[at] == '\n')) {
      return at;
    }
  }
  return text.size();
}

// Refuses TOML that would overflow the parser's stack or make it very slow: the parser recurses once per part of a
// dotted key and searches its tables linearly.
Result<void> check_shape(std::string_view text, const std::string& file) {
  int brackets = 0;
  int key_dots = 0;
  int all_dots = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '#' || c == '"' || c == '\'') at = skip(text, at);
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') --brackets;
    if (c == '\n' || c == ',' || c == '=') key_dots = 0;
    if (c == '.') {
      ++key_dots;
      ++all_dots;
    }
    if (brackets > kMaxDepth || key_dots > kMaxDepth || all_dots > kMaxDots) {
      return problem(
          fmt::format("{}:{}: the file is nested too deeply", file, 1 + std::ranges::count(text.substr(0, at), '\n')),
          "It needs only [[route]] tables, plain keys and flat lists. Check that this is the right file.");
    }
  }
  return {};
}

std::vector<std::string> keys_of(Section section) {
  std::vector<std::string> keys;
  for (const auto& setting : settings()) {
    if (setting.is_key_of(section)) keys.emplace_back(setting.key);
  }
  return keys;
}

const Setting* find_key(std::string_view key, Section section) {
  const auto all = settings();
  const auto found = std::ranges::find(all, key, &Setting::key);
  return found != all.end() && found->is_key_of(section) ? &*found : nullptr;
}

std::string fix_for_unknown_key(std::string_view key, Section section) {
  auto keys = keys_of(section);
  const bool of_route = find_key(key, Section::route) != nullptr;
  if (section == Section::top_level) {
    if (of_route) return "That key belongs to a route. Move it below a [[route]] line.";
    keys.insert(keys.end(), {"route", "gateway", "agent"});
    return fmt::format("{}The top-level keys are {}.", suggestion(key, keys), join(keys));
  }
  if (section == Section::gateway && of_route)
    return R"(That key belongs to a route. Move it below a [[route]] line that has to = "agent".)";
  if (section == Section::agent && key == "token")
    return "A token is a secret. Keep it in a file of its own, and name that in `token_file`.";
  if (find_key(key, Section::top_level) != nullptr)
    return "That key applies to all routes. Move it above the first [[route]], [gateway] or [[agent]] line.";
  const bool means_target = !suggestion(key, std::vector<std::string>{"target", "backend", "upstream"}).empty();
  std::string_view owner = section == Section::route ? "A route's" : "An agent's";
  if (section == Section::gateway) owner = "The gateway's";
  return fmt::format("{}{} keys are {}.", suggestion(means_target ? "to" : key, keys), owner, join(keys));
}

std::optional<std::string> single_value(const toml::node& node) {
  if (const auto* integer = node.as_integer()) return fmt::format("{}", integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return fmt::format("{}", truth->get());
  return node.value<std::string>();
}

class Reader {
 public:
  explicit Reader(std::string file) : file_(std::move(file)) {}

  [[nodiscard]] Result<RawConfig> read(const toml::table& root) const {
    RawConfig raw;
    for (const auto& [key, value] : root) {
      const bool section = key == "route" || key == "agent" || key == "gateway";
      const auto done =
          section ? read_sections(key.str(), value, raw) : read_key(key, value, Section::top_level, raw.process);
      if (!done) return std::unexpected(done.error());
    }
    if (raw.gateway && std::ranges::all_of(raw.routes, &RawRoute::agent)) {
      auto& route = raw.routes.emplace_back();  // the default route of `towline gateway`
      route.origin = raw.gateway->origin;
      route["to"] = {{.text = "agent", .origin = route.origin}};
    }
    if (raw.routes.empty()) return problem(fmt::format("{} has no route", file_), std::string(kRouteExample));
    return raw;
  }

 private:
  [[nodiscard]] std::string place(const toml::source_region& region) const {
    return fmt::format("{}:{}", file_, region.begin.line);
  }

  Result<void> read_sections(std::string_view kind, const toml::node& value, RawConfig& raw) const {
    if (!value.is_array()) return read_section(kind, value, raw);
    for (const auto& item : *value.as_array()) {
      if (auto done = read_section(kind, item, raw); !done) return done;
    }
    return {};
  }

  Result<void> read_section(std::string_view kind, const toml::node& node, RawConfig& raw) const {
    if (!node.is_table()) {
      const auto heading = kind == "agent" ? "[[agent]]" : "[gateway]";
      return problem(fmt::format("{}: {}: expected a table", place(node.source()), kind),
                     kind == "route" ? std::string(kRouteExample)
                                     : fmt::format("Write a line {}, followed by its keys.", heading));
    }
    if (kind == "gateway") {
      if (raw.gateway) return problem(place(node.source()) + ": there is a gateway already", "Keep one [gateway].");
      return read_table(*node.as_table(), Section::gateway, raw.gateway.emplace());
    }
    auto& route = raw.routes.emplace_back();
    route.agent = kind == "agent";
    return read_table(*node.as_table(), route.agent ? Section::agent : Section::route, route);
  }

  Result<void> read_table(const toml::table& table, Section section, RawSection& out) const {
    out.origin = place(table.source());
    for (const auto& [key, value] : table) {
      if (auto done = read_key(key, value, section, out); !done) return done;
    }
    return {};
  }

  Result<void> read_key(const toml::key& key, const toml::node& value, Section section, RawSection& out) const {
    const auto* setting = find_key(key.str(), section);
    if (setting == nullptr) {
      return problem(fmt::format("{}: unknown key {}", place(key.source()), quote(key.str())),
                     fix_for_unknown_key(key.str(), section));
    }
    auto& values = out[setting->key];
    if (setting->shape != Setting::Shape::list || !value.is_array()) return read_value(*setting, value, values);
    // An empty list is an error. Falling back to the default would surprise: `allow = []` would admit every private
    // peer.
    if (value.as_array()->empty()) {
      return problem(fmt::format("{}: {}: the list is empty", place(value.source()), setting->key),
                     "Put a value in it, or remove the line.");
    }
    for (const auto& item : *value.as_array()) {
      if (auto done = read_value(*setting, item, values); !done) return done;
    }
    return {};
  }

  Result<void> read_value(const Setting& setting, const toml::node& value, std::vector<RawValue>& out) const {
    auto origin = fmt::format("{}: {}", place(value.source()), setting.key);
    auto text = single_value(value);
    if (!text) return problem(origin + ": expected a single value", "Write one number, or one text in double quotes.");
    const auto directory = to_path(file_).parent_path();
    if (auto done = refuse_token(origin, *text, directory); !done) return done;
    if (setting.is_path && !trim(*text).empty()) text = path_text(directory / to_path(trim(*text)));
    out.push_back({.text = std::move(*text), .origin = std::move(origin)});
    return {};
  }

  std::string file_;
};

std::unexpected<Problem> syntax_problem(const toml::parse_error& error, std::string_view text,
                                        const std::string& file) {
  const auto lines = split(text, '\n');
  const auto number = std::clamp<std::size_t>(error.source().begin.line, 1, lines.size());
  const auto line = lines[number - 1];
  if (resembles_token(line)) {
    return problem(fmt::format("{}:{}: this is a token, not TOML", file, number),
                   "Keep the token in a file of its own, and name that with --token-file or `token_file`.");
  }
  std::string_view fix = R"(TOML wants key = value, text in double quotes and lists in brackets: to = ["a", "b"].)";
  if (line.contains("\u201c") || line.contains("\u201d") || line.contains("\u2018") || line.contains("\u2019")) {
    fix = "Replace the curly quotes with straight ones (\").";
  } else if (line.starts_with("```")) {
    fix = "Remove the ``` lines, which belong to the page that this was copied from.";
  } else if (line.starts_with("ports") && !line.contains('"') && line.find_first_of("-:/") != std::string_view::npos) {
    fix = R"(All but a plain number needs quotes: ports = [6443, "30000-30009", "53/udp"].)";
  } else if (error.description().contains("redefine")) {
    fix = "Give each key once, with a list for several values, and start each route with [[route]].";
  }
  return problem(fmt::format("{}:{}: cannot read {}: {}", file, number, quote(line), error.description()),
                 std::string(fix));
}

}  // namespace

Result<RawConfig> parse_toml(std::string_view text, const std::string& file) {
  if (const auto shape = check_shape(text, file); !shape) return std::unexpected(shape.error());
  try {
    return Reader(file).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    return syntax_problem(error, text, file);
  }
}

}  // namespace towline::config
