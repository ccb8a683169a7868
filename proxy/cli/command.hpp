#pragma once

#include <array>
#include <cstdint>
#include <expected>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "config/raw_config.hpp"

namespace CLI {
class App;
}

namespace towline::cli {

// NOLINTNEXTLINE(performance-enum-size): `bootstrap` passes on any code of its command
enum class Exit : std::int32_t { success = 0, failure = 1, bad_input = 2 };

struct LogFlags {
  std::string level = "info";
  std::string format = "text";
  std::string file;
};

// The base of each command's options, which are parsed but not yet checked.
struct CommonOptions {
  LogFlags log;
  std::string state_dir;
  std::vector<std::string> arguments;  // as they were given
  std::vector<std::string> canonical;  // the command, its flags and targets; without paths and tokens
  bool unattended = false;             // running as a Windows service
};

struct ServeOptions;

// A command, bound to its options.
struct Invocation {
  std::function<Exit()> run;
  std::shared_ptr<CommonOptions> options;
  std::shared_ptr<ServeOptions> relay;  // the same options, if the command does nothing but relay
  bool starts_own_log = false;
};

// What a command declares its flags to, in the order of its --help. It hides CLI11, which is slow to compile.
class Command {
 public:
  // Where a value is stored. With a vector, the option repeats.
  using Value = std::variant<std::string*, std::optional<std::string>*, std::vector<std::string>*>;

  Command(CLI::App& app, CommonOptions& common, Invocation& invocation)
      : app_(app), common_(common), invocation_(invocation) {}

  // Returns the options that `run` will be given, for the flags to fill.
  template <class Options>
  Options& runs(Exit (*run)(const Options&), const std::string& examples = "") {
    const auto options = std::make_shared<Options>();
    invocation_.run = [run, options] { return run(*options); };
    invocation_.options = options;
    if constexpr (std::is_same_v<Options, ServeOptions>) invocation_.relay = options;
    footer(examples);
    return *options;
  }
  void starts_own_log() { invocation_.starts_own_log = true; }

  void flag(const std::string& name, bool* value, const std::string& help);
  void option(const std::string& name, const std::string& value_name, Value value, const std::string& help);
  void operand(const std::string& name, Value value, const std::string& help);
  void optional_operand(const std::string& name, Value value, const std::string& help);
  // The flags of those rows of config::settings() that name `command`.
  void settings(config::command::Set command, config::RawConfig* raw);
  // The log's flags and --state-dir, which may also come before the command.
  void common_flags();
  // Puts all that is declared so far under a heading of its own in the help, and leaves it out of `canonical`.
  void set_apart(const std::string& heading);
  void footer(const std::string& text);

 private:
  CLI::App& app_;
  CommonOptions& common_;
  Invocation& invocation_;
};

struct CommandRow {
  std::string heading;  // under which --help lists it; empty to hide it
  std::string name;     // two words for a command below another
  std::string summary;
  void (*declare)(Command& command);
};

// All commands but `help` and `version`, in the order of --help.
std::span<const CommandRow> commands();

struct Vocabulary {
  std::vector<std::string> commands;
  std::vector<std::string> flags;
};

// What may follow the command that `path` names, without the hidden commands.
Vocabulary vocabulary_of(std::span<const std::string> path);

// If parsing prints help, the version or an error, returns the exit code instead.
std::expected<Invocation, Exit> parse_arguments(std::vector<std::string> arguments);
Exit run_command_line(std::vector<std::string> arguments, bool unattended);

void declare_forward(Command& command);
void declare_doctor(Command& command);
void declare_rewrite(Command& command);
void declare_bootstrap(Command& command);
inline constexpr std::array kBootstrapKinds{"juju", "k0s", "kubeadm"};
void declare_wireguard(Command& command);
void declare_wireguard_add(Command& command);
void declare_wireguard_join(Command& command);
void declare_wireguard_list(Command& command);
void declare_wireguard_remove(Command& command);
void declare_gateway(Command& command);
void declare_invite(Command& command);
void declare_revoke(Command& command);
void declare_agents(Command& command);
void declare_agent(Command& command);
void declare_run(Command& command);
void declare_check(Command& command);
void declare_status(Command& command);
void declare_reload(Command& command);
void declare_upgrade(Command& command);
void declare_streams(Command& command);
void declare_close(Command& command);
void declare_drain(Command& command);
void declare_log_level(Command& command);
void declare_complete(Command& command);
void declare_check_handover(Command& command);
void declare_service(Command& command);
void declare_service_install(Command& command);
void declare_service_uninstall(Command& command);
void declare_service_start(Command& command);
void declare_service_stop(Command& command);
void declare_service_firewall(Command& command);
void declare_service_list(Command& command);
void declare_service_run(Command& command);

}  // namespace towline::cli
