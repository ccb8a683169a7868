// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "proxy/base/text.hpp"
#include "proxy/base/token_text.hpp"
#include "proxy/cli/command.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {
namespace {

using config::RawValue;
using config::Setting;

constexpr const char* kVersionLine = "towline " TOWLINE_VERSION;

void add_setting(CLI::App& app, const Setting& setting, const Setting::Wording& wording, std::vector<RawValue>& out) {
  const std::string flag(setting.flag);
  const auto help = fmt::format(fmt::runtime(wording.help), setting.default_value);
  if (setting.shape == Setting::Shape::turns_on || setting.shape == Setting::Shape::turns_off) {
    const RawValue value{.text = setting.shape == Setting::Shape::turns_on ? "true" : "false", .origin = flag};
    app.add_flag_callback(flag, [&out, value] { out = {value}; }, help);
    return;
  }
  const auto store = [&out, origin = std::string(setting.long_flag())](const CLI::results_t& texts) {
    out.clear();
    for (const auto& text : texts) out.push_back({.text = text, .origin = origin});
    return true;
  };
  auto* option = app.add_option(flag, store, help)->option_text(std::string(wording.value_name));
  if (setting.shape == Setting::Shape::list) option->take_all();
  if (setting.long_flag().empty()) option->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args();
}

// Flags describe at most one route. It and the gateway exist only for a command that has one of their settings.
config::RawSection& section_for(const Setting& setting, config::RawConfig& raw) {
  if (setting.is_in(config::Section::top_level)) return raw.process;
  if (setting.is_in(config::Section::gateway)) return raw.gateway ? *raw.gateway : raw.gateway.emplace();
  raw.routes.resize(1);
  return raw.routes.front();
}

CLI::Option* add_value(CLI::App& app, const std::string& name, Command::Value value, const std::string& help) {
  auto* option = std::visit([&](auto* variable) { return app.add_option(name, *variable, help); }, value);
  return std::holds_alternative<std::vector<std::string>*>(value) ? option->take_all() : option;
}

Exit print_version(const CommonOptions& /*none*/) {
  return print(fmt::format("{}\n", kVersionLine));
}

constexpr const char* kOther = "Other commands";

using Invocations = std::map<const CLI::App*, Invocation>;

void describe(CLI::App& app, CommonOptions& common, Invocations& invocations, std::vector<std::string>& help_topic) {
  app.get_formatter()->column_width(32);
  app.allow_extras()->allow_windows_style_options(false)->require_subcommand(0, 1);
  app.option_defaults()->take_last()->disable_flag_override();
  const auto command_of = [&](CLI::App* level) { return Command(*level, common, invocations[level]); };
  for (const auto& row : commands()) {
    const auto words = split(row.name, ' ');
    auto* parent = words.size() > 1 ? app.get_subcommand(std::string(words.front())) : &app;
    auto* added = parent->add_subcommand(std::string(words.back()), row.summary);
    added->group(row.heading);
    auto command = command_of(added);
    row.declare(command);
  }
  auto help = command_of(app.add_subcommand("help", "Show a command's flags and examples")->group(kOther));
  help.optional_operand("COMMAND", &help_topic, "Without it, the commands are listed");
  help.footer("Example:\n  towline help forward");
  command_of(app.add_subcommand("version", "Print the version")->group(kOther))
      .runs(print_version, "Example:\n  towline version");
  command_of(&app).common_flags();
  app.set_version_flag("--version", kVersionLine, "Print the version and exit");
  app.footer("Start with:\n  towline forward CONTROLLER-ADDRESS");
}

const CLI::App& chosen_command(const CLI::App& app) {
  const auto* chosen = &app;
  while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
  return *chosen;
}

// As in "towline service install".
std::string full_name(const CLI::App& command) {
  const auto* parent = command.get_parent();
  return parent == nullptr ? command.get_name() : fmt::format("{} {}", full_name(*parent), command.get_name());
}

std::string see_help(const CLI::App& command) {
  return fmt::format("See `{} --help`.", full_name(command));
}

bool is_secret(std::string_view flag) {
  return std::ranges::any_of(config::settings(),
                             [flag](const Setting& each) { return each.is_secret && each.long_flag() == flag; });
}

// Rebuilds the command and its flags in one standard spelling, for a service to run with. Leaves out FILE, --log-file,
// --state-dir, --name, secrets, and what the command has set apart.
std::vector<std::string> canonical(const CLI::App& app, const CLI::App& command) {
  std::vector<std::string> words{command.get_name()};
  for (const auto* level : {&app, &command}) {
    for (const auto* option : level->get_options()) {
      const auto name = option->get_name();
      if (name == "FILE" || name == "--log-file" || name == "--state-dir" || name == "--name" || is_secret(name) ||
          option->get_group() != "Options")
        continue;
      for (const auto& value : option->results()) {
        if (option->nonpositional()) words.push_back(name);
        if (option->get_expected_min() > 0) words.push_back(value);
      }
    }
  }
  return words;
}

// COMMAND is another command line, which may well have a --token.
Result<void> refuse_misplaced_tokens(const CLI::App& app) {
  for (const auto* level = &chosen_command(app); level != nullptr; level = level->get_parent()) {
    for (const auto* option : level->get_options()) {
      const auto name = option->get_name();
      if (name == "--token" || name == "COMMAND") continue;
      for (const auto& value : option->results()) {
        if (auto done = refuse_token(name, value); !done) return done;
      }
    }
  }
  return {};
}

std::string reworded(std::string_view mismatch) {
  if (mismatch.ends_with("missing")) return fmt::format("{} needs a value", split(mismatch, ':').front());
  if (mismatch.ends_with("override")) return fmt::format("--{} takes no value", split(mismatch, ' ').front());
  return std::string(mismatch);
}

Problem unexpected_word(const CLI::App& command, const std::string& word) {
  std::vector<std::string> known;
  std::string_view what = "unexpected argument";
  if (word.starts_with('-')) {
    what = "unknown flag";
    for (const auto* option : command.get_options()) {
      for (const auto& name : option->get_lnames()) known.push_back("--" + name);
    }
  } else {
    for (const auto* child : command.get_subcommands({})) {
      if (!child->get_group().empty()) known.push_back(child->get_name());
    }
    if (!known.empty()) what = "unknown command";
  }
  const auto name = word.substr(0, word.find('='));
  auto hint = suggestion(name, known);
  if (hint.empty() && command.get_name() == "install") hint = "The service's own command and flags go after --. ";
  if (hint.empty() && command.get_name() == "bootstrap") hint = "The command and its own flags go after --. ";
  return {.what = fmt::format("{} {}", what, quote(name)), .fix = hint + see_help(command)};
}

// The shell makes two or three words of `-p 30000 - 32767`.
void join_ranges(std::vector<std::string>& words) {
  for (std::size_t at = 1; at < words.size() && words[at - 1] != "--"; ++at) {
    if (words[at - 1] != "-p" && words[at - 1] != "--port") continue;
    auto joined = words[at];
    for (auto last = at + 1; last < std::min(at + 3, words.size()); ++last) {
      joined += " " + words[last];
      const auto map = config::parse_port_map(split(joined, ',').back());
      if (!map || !map->is_range() || words[last].contains(',')) continue;
      words[at] = joined;
      words.erase(words.begin() + static_cast<std::ptrdiff_t>(at + 1),
                  words.begin() + static_cast<std::ptrdiff_t>(last + 1));
      break;
    }
  }
}

Exit print_help(const CLI::App& app, const std::vector<std::string>& words) {
  const auto* command = &app;
  for (const auto& word : words) {
    const auto found = command->get_subcommands([&](const CLI::App* each) { return each->get_name() == word; });
    if (found.empty()) return fail(Exit::bad_input, unexpected_word(*command, word));
    command = found.front();
  }
  return print(app.get_formatter()->make_help(command, full_name(*command), CLI::AppFormatMode::Normal));
}

}  // namespace

void Command::flag(const std::string& name, bool* value, const std::string& help) {
  app_.add_flag(name, *value, help);
}

void Command::option(const std::string& name, const std::string& value_name, Value value, const std::string& help) {
  add_value(app_, name, value, help)->allow_extra_args(false)->option_text(value_name);
}

void Command::operand(const std::string& name, Value value, const std::string& help) {
  add_value(app_, name, value, help)->required()->option_text(" ");
}

void Command::optional_operand(const std::string& name, Value value, const std::string& help) {
  add_value(app_, name, value, help)->option_text(help.empty() ? "" : " ");  // without help, CLI11 shows the type
}

void Command::settings(config::command::Set command, config::RawConfig* raw) {
  for (const auto& setting : config::settings()) {
    if ((setting.commands & command) == 0 || setting.flag.empty()) continue;
    Setting::Wording wording{.commands = command, .value_name = setting.value_name, .help = setting.help};
    for (const auto& special : setting.wordings) {
      if ((special.commands & command) != 0) wording = special;
    }
    add_setting(app_, setting, wording, section_for(setting, *raw)[setting.key]);
  }
}

void Command::common_flags() {
  option("--log-level", "LEVEL", &common_.log.level, "debug, info, warning, error or off (default: info)");
  option("--log-format", "FORMAT", &common_.log.format, "text or json (default: text)");
  option("--log-file", "FILE", &common_.log.file, "Log to a rotating file instead of stderr");
  option("--state-dir", "DIR", &common_.state_dir, "Where a tunnel's keys are kept (default: with the user's)");
}

void Command::set_apart(const std::string& heading) {
  for (auto* each : app_.get_options()) each->group(heading);
}

void Command::footer(const std::string& text) {
  app_.footer(text);
}

Vocabulary vocabulary_of(std::span<const std::string> path) {
  CommonOptions common;
  Invocations invocations;
  std::vector<std::string> help_topic;
  CLI::App app;
  describe(app, common, invocations, help_topic);
  const auto* command = &app;
  for (const auto& word : path) command = command->get_subcommand(word);
  Vocabulary vocabulary;
  for (const auto* child : command->get_subcommands({})) {
    if (!child->get_group().empty()) vocabulary.commands.push_back(child->get_name());
  }
  for (const auto* option : command->get_options()) {
    for (const auto& name : option->get_lnames()) vocabulary.flags.push_back("--" + name);
  }
  return vocabulary;
}

std::expected<Invocation, Exit> parse_arguments(std::vector<std::string> arguments) {
  CommonOptions common;
  common.arguments = arguments;
  Invocations invocations;
  std::vector<std::string> help_topic;
  CLI::App app("Makes a Kubernetes or Juju controller behind a NAT reachable.", "towline");
  describe(app, common, invocations, help_topic);
  if (arguments.empty()) {
    print(app.help());
    return std::unexpected(Exit::bad_input);
  }
  join_ranges(arguments);
  std::ranges::reverse(arguments);  // CLI11 takes them from the back
  std::optional<Problem> mistake;
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return std::unexpected(print(app.help()));
  } catch (const CLI::CallForVersion&) {
    return std::unexpected(print_version(common));
  } catch (const CLI::ArgumentMismatch& error) {
    mistake = Problem{.what = reworded(error.what()), .fix = see_help(chosen_command(app))};
  } catch (const CLI::ParseError& error) {
    mistake = Problem{.what = error.what(), .fix = see_help(chosen_command(app))};
  }
  auto extra = app.remaining(true);
  std::erase(extra, "--");
  if (!extra.empty()) mistake = unexpected_word(chosen_command(app), extra.front());
  if (const auto placed = refuse_misplaced_tokens(app); !placed) mistake = placed.error();
  if (!mistake && app.got_subcommand("help")) return std::unexpected(print_help(app, help_topic));
  const auto& invocation = invocations.at(&chosen_command(app));
  if (!mistake && !invocation.run) {
    const auto* hint = "Try `towline forward CONTROLLER-ADDRESS`. ";
    if (app.got_subcommand("service")) hint = "Say install, start, stop, list or uninstall. ";
    if (app.got_subcommand("wireguard")) hint = "Say add, join, list or remove. ";
    mistake = Problem{.what = "no command given", .fix = hint + see_help(chosen_command(app))};
  }
  if (mistake) return failed(Exit::bad_input, *mistake);
  common.canonical = canonical(app, chosen_command(app));
  *invocation.options = common;
  return invocation;
}

}  // namespace towline::cli
