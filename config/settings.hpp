#pragma once

#include <span>
#include <variant>

#include "config/config.hpp"

// The one table of settings. The flags, the TOML keys, the help, the defaults and what a reload may change are all
// read from it. Rules that involve several settings are code, in validate.cpp.
namespace towline::config {

constexpr std::size_t kMaxList = 4096;

// A bit set of the commands that accept a setting's flag. `check` counts as `run`.
namespace command {
using Set = unsigned;
constexpr Set kForward = 1U << 0U;
constexpr Set kGateway = 1U << 1U;
constexpr Set kAgent = 1U << 2U;
constexpr Set kRun = 1U << 3U;
constexpr Set kBootstrap = 1U << 4U;
constexpr Set kDoctor = 1U << 5U;
constexpr Set kRewrite = 1U << 6U;
}  // namespace command

// The sections of a configuration file. A route's setting is a key of [[route]] if the `forward` or `gateway` command
// has it, and a key of [[agent]] if the `agent` command has it.
enum class Section : std::uint8_t { top_level, gateway, route, agent };

// How to store a setting's value and compare it on reload. `Holder` is the struct that has the value: Config, the
// gateway's ListenConfig or a RouteConfig.
template <class Holder>
struct Field {
  Result<void> (*store)(const RawValue& value, Holder& holder);
  bool (*equal)(const Holder& one, const Holder& other);
};

struct Setting {
  enum class Shape : std::uint8_t {
    single,
    list,       // the flag repeats, and the key takes an array
    turns_on,   // a flag without a value, which means true
    turns_off,  // a flag without a value, which means false
  };
  enum class Reload : std::uint8_t {
    applies,
    needs_restart,
    agent_needs_restart,  // a reload applies it, except on an agent, which sends the value to its gateway at login
  };
  // Replaces the flag's value name and help text for some commands.
  struct Wording {
    command::Set commands;
    std::string_view value_name;
    std::string_view help;
  };

  [[nodiscard]] bool is_in(Section section) const;
  [[nodiscard]] bool is_key_of(Section section) const { return has_key && is_in(section); }
  // The long form of the flag: "--port" for "-p,--port". Empty for a positional argument or a setting with no flag.
  [[nodiscard]] std::string_view long_flag() const;

  std::string_view key;
  std::string_view flag;  // in CLI11's syntax; empty if only a file can give the setting
  command::Set commands;
  Shape shape = Shape::single;
  std::variant<Field<Config>, Field<ListenConfig>, Field<RouteConfig>> field;
  // NOLINTBEGIN(readability-redundant-member-init): without an initialiser, GCC makes every row give the member
  std::string_view default_value{};  // parsed like a user's value; if it is empty, the field stays as it is
  Reload reload;
  std::string_view value_name{};
  std::string_view help{};  // {} stands for the default value
  std::vector<Wording> wordings{};
  // NOLINTEND(readability-redundant-member-init)
  bool has_key = true;        // false if only a flag can give it
  bool is_path = false;       // in a file, a relative path is relative to that file
  bool is_secret = false;     // is or names a secret: never split at commas, nor put in a service's command
  bool stored_first = false;  // stored before the other settings of its section
};

// All settings, in the order of --help.
std::span<const Setting> settings();
// The setting with this key. Aborts if there is none, since that is a programming error.
const Setting& find_setting(std::string_view key);

}  // namespace towline::config
