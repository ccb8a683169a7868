#include "config/toml_reader.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <variant>

#include "config/toml_shape.hpp"
#include "config/tunnel.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/token_text.hpp"

namespace towline::config {
namespace {

template <class Owner>
struct Key {
  std::string_view name;
  std::variant<std::optional<RawValue> Owner::*, std::vector<RawValue> Owner::*> field;
};

constexpr std::array<Key<RawConfig>, 13> kTopKeys{{
    {"max_connections", &RawConfig::max_connections},
    {"max_per_client", &RawConfig::max_per_client},
    {"metrics", &RawConfig::metrics},
    {"splice", &RawConfig::splice},
    {"congestion", &RawConfig::congestion},
    {"busy_poll", &RawConfig::busy_poll},
    {"drain", &RawConfig::drain},
    {"wsl_keepalive", &RawConfig::wsl_keepalive},
    {"resume_window", &RawConfig::resume_window},
    {"resume_memory", &RawConfig::resume_memory},
    {"kubeconfig", &RawConfig::kubeconfig},
    {"context", &RawConfig::context},
    {"kube_direct", &RawConfig::kube_direct},
}};

constexpr std::array<Key<RawRoute>, 15> kRouteKeys{{
    {"name", &RawRoute::name},
    {"to", &RawRoute::to},
    {"ports", &RawRoute::ports},
    {"preset", &RawRoute::presets},
    {"bind", &RawRoute::bind},
    {"allow", &RawRoute::allow},
    {"hold", &RawRoute::hold},
    {"idle_timeout", &RawRoute::idle_timeout},
    {"reuse_port", &RawRoute::reuse_port},
    {"encrypt", &RawRoute::encrypt},
    {"resume", &RawRoute::resume},
    {"health", &RawRoute::health},
    {"health_interval", &RawRoute::health_interval},
    {"reset_when_down", &RawRoute::reset_when_down},
    {"proxy_protocol", &RawRoute::proxy_protocol},
}};

constexpr std::array<Key<RawRoute>, 9> kAgentKeys{{
    {"token_file", &RawRoute::token_files},
    {"to", &RawRoute::to},
    {"ports", &RawRoute::ports},
    {"preset", &RawRoute::presets},
    {"encrypt", &RawRoute::encrypt},
    {"health", &RawRoute::health},
    {"health_interval", &RawRoute::health_interval},
    {"reset_when_down", &RawRoute::reset_when_down},
    {"proxy_protocol", &RawRoute::proxy_protocol},
}};

constexpr std::array<Key<RawGateway>, 1> kGatewayKeys{{{"listen", &RawGateway::listen}}};

constexpr std::string_view kRouteExample =
    R"(A route is a line [[route]] followed by its keys, such as to = "172.29.77.2".)";

template <class Keys>
std::vector<std::string> names_of(const Keys& keys) {
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const auto& key : keys) names.emplace_back(key.name);
  return names;
}

std::string fix_for_top_key(std::string_view name) {
  if (std::ranges::count(kRouteKeys, name, &Key<RawRoute>::name) > 0) {
    return "That key belongs to a route. Move it below a [[route]] line.";
  }
  auto names = names_of(kTopKeys);
  names.insert(names.end(), {"route", "gateway", "agent"});
  return fmt::format("{}The top-level keys are {}.", suggestion(name, names), join(names));
}

std::string fix_for_inner_key(std::string_view name, std::string_view owner, const std::vector<std::string>& names) {
  if (std::ranges::count(kTopKeys, name, &Key<RawConfig>::name) > 0) {
    return "That key applies to all routes. Move it above the first [[route]], [gateway] or [[agent]] line.";
  }
  const bool means_target = !suggestion(name, std::vector<std::string>{"target", "backend", "upstream"}).empty();
  return fmt::format("{}{} keys are {}.", suggestion(means_target ? "to" : name, names), owner, join(names));
}

std::string fix_for_route_key(std::string_view name) {
  return fix_for_inner_key(name, "A route's", names_of(kRouteKeys));
}

std::string fix_for_agent_key(std::string_view name) {
  if (name == "token") return "A token is a secret. Keep it in a file of its own, and name that in `token_file`.";
  return fix_for_inner_key(name, "An agent's", names_of(kAgentKeys));
}

std::string fix_for_gateway_key(std::string_view name) {
  if (std::ranges::count(kRouteKeys, name, &Key<RawRoute>::name) > 0) {
    return R"(That key belongs to a route. Move it below a [[route]] line that has to = "agent".)";
  }
  return fix_for_inner_key(name, "The gateway's", names_of(kGatewayKeys));
}

class Reader {
 public:
  explicit Reader(std::string file) : file_(std::move(file)) {}

  [[nodiscard]] Result<RawConfig> read(const toml::table& root) const {
    RawConfig settings;
    for (const auto& [key, value] : root) {
      const bool section = key == "route" || key == "agent" || key == "gateway";
      const auto done = section ? read_sections(key.str(), value, settings)
                                : read_key(key, value, kTopKeys, settings, fix_for_top_key);
      if (!done) return std::unexpected(done.error());
    }
    if (settings.gateway && std::ranges::all_of(settings.routes, &RawRoute::agent)) {
      auto& route = settings.routes.emplace_back();  // as `towline gateway` has it
      route.origin = settings.gateway->origin;
      route.to = {{.text = "agent", .origin = route.origin}};
    }
    if (settings.routes.empty()) return problem(fmt::format("{} has no route", file_), std::string(kRouteExample));
    return settings;
  }

 private:
  [[nodiscard]] std::string place(const toml::source_region& region) const {
    return fmt::format("{}:{}", file_, region.begin.line);
  }

  Result<void> read_sections(std::string_view kind, const toml::node& value, RawConfig& settings) const {
    if (!value.is_array()) return read_section(kind, value, settings);
    for (const auto& item : *value.as_array()) {
      if (auto done = read_section(kind, item, settings); !done) return done;
    }
    return {};
  }

  Result<void> read_section(std::string_view kind, const toml::node& node, RawConfig& settings) const {
    if (!node.is_table()) {
      const auto heading = kind == "agent" ? "[[agent]]" : "[gateway]";
      return problem(fmt::format("{}: {}: expected a table", place(node.source()), kind),
                     kind == "route" ? std::string(kRouteExample)
                                     : fmt::format("Write a line {}, followed by its keys.", heading));
    }
    if (kind == "gateway") {
      if (settings.gateway)
        return problem(place(node.source()) + ": there is a gateway already", "Keep one [gateway].");
      return read_table(*node.as_table(), kGatewayKeys, settings.gateway.emplace(), fix_for_gateway_key);
    }
    auto& route = settings.routes.emplace_back();
    route.agent = kind == "agent";
    if (route.agent) return read_table(*node.as_table(), kAgentKeys, route, fix_for_agent_key);
    return read_table(*node.as_table(), kRouteKeys, route, fix_for_route_key);
  }

  template <class Owner, std::size_t N>
  Result<void> read_table(const toml::table& table, const std::array<Key<Owner>, N>& keys, Owner& owner,
                          std::string (*fix)(std::string_view)) const {
    owner.origin = place(table.source());
    for (const auto& [key, value] : table) {
      if (auto done = read_key(key, value, keys, owner, fix); !done) return done;
    }
    return {};
  }

  template <class Owner, std::size_t N>
  Result<void> read_key(const toml::key& key, const toml::node& value, const std::array<Key<Owner>, N>& keys,
                        Owner& owner, std::string (*fix)(std::string_view)) const {
    const auto* known = std::ranges::find(keys, key.str(), &Key<Owner>::name);
    if (known == keys.end()) {
      return problem(fmt::format("{}: unknown key {}", place(key.source()), quote(key.str())), fix(key.str()));
    }
    return std::visit([&](auto field) { return read_value(key.str(), value, owner.*field); }, known->field);
  }

  Result<void> read_value(std::string_view key, const toml::node& value, std::optional<RawValue>& out) const {
    auto origin = fmt::format("{}: {}", place(value.source()), key);
    std::string text;
    if (value.is_string()) {
      text = value.as_string()->get();
    } else if (value.is_integer()) {
      text = fmt::format("{}", value.as_integer()->get());
    } else if (value.is_floating_point()) {
      text = fmt::format("{}", value.as_floating_point()->get());
    } else if (value.is_boolean()) {
      text = value.as_boolean()->get() ? "true" : "false";
    } else {
      return problem(origin + ": expected a single value", "Write one number, or one text in double quotes.");
    }
    out = RawValue{.text = std::move(text), .origin = std::move(origin)};
    return {};
  }

  Result<void> read_value(std::string_view key, const toml::node& value, std::vector<RawValue>& out) const {
    if (!value.is_array()) return append(key, value, out);
    // Falling back to the default would be a surprise: `allow = []` would admit every private peer.
    if (value.as_array()->empty()) {
      return problem(fmt::format("{}: {}: the list is empty", place(value.source()), key),
                     "Put a value in it, or remove the line.");
    }
    for (const auto& item : *value.as_array()) {
      if (auto done = append(key, item, out); !done) return done;
    }
    return {};
  }

  Result<void> append(std::string_view key, const toml::node& value, std::vector<RawValue>& out) const {
    std::optional<RawValue> item;
    auto done = read_value(key, value, item);
    if (item) out.push_back(std::move(*item));
    return done;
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
  } else if (error.description().contains("redefine")) {
    fix = "Give each key once, with a list for several values, and start each route with [[route]].";
  }
  return problem(fmt::format("{}:{}: cannot read {}: {}", file, number, quote(line), error.description()),
                 std::string(fix));
}

}  // namespace

Result<RawConfig> parse_toml(std::string_view text, const std::string& file) {
  if (const auto shape = check_toml_shape(text); !shape) {
    return problem(fmt::format("{}:{}", file, shape.error().what), shape.error().fix);
  }
  try {
    return Reader(file).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    return syntax_problem(error, text, file);
  }
}

}  // namespace towline::config
