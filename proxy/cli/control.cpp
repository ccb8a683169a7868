// The commands that change a running process: `reload`, `upgrade`, `close`, `drain` and `log-level`.
#include "proxy/base/text.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {
namespace {

struct UpgradeOptions : InstanceOptions {
  bool force = false;
};

struct CloseOptions : InstanceOptions {
  std::vector<std::string> ids;
};

struct DrainOptions : InstanceOptions {
  std::vector<std::string> target;
  bool undo = false;
};

struct LogLevelOptions : InstanceOptions {
  std::optional<std::string> level;
};

// Prints an outcome with its warning, or its error.
Exit report(const Result<admin::Done>& outcome) {
  if (!outcome) return fail(Exit::failure, outcome.error());
  const auto printed = print(printable(outcome->text) + "\n");
  if (outcome->warning) warn(*outcome->warning);
  return printed;
}

Exit send_request(const admin::Instance& instance, const std::string& request) {
  return report(admin::decode_outcome(instance.ask(request)));
}

Exit send_request(const InstanceOptions& options, const std::string& request) {
  const auto instance = choose_instance(options);
  return instance ? send_request(*instance, request) : instance.error();
}

Exit reload(const InstanceOptions& options) {
  return send_request(options, "reload");
}

Exit upgrade(const UpgradeOptions& options) {
  const auto instance = choose_instance(options);
  return instance ? report(admin::upgrade_instance(*instance, {}, options.force)) : instance.error();
}

Exit close_streams(const CloseOptions& options) {
  for (const auto& id : options.ids) {
    if (!parse_number(trim(id)))
      return fail(Exit::bad_input, {.what = fmt::format("{} is not a stream's id", quote(id)),
                                    .fix = "`towline streams` shows the ids."});
  }
  const auto instance = choose_instance(options);
  if (!instance) return instance.error();
  auto worst = Exit::success;
  for (const auto& id : options.ids)
    worst = std::max(worst, send_request(*instance, fmt::format("close {}", trim(id))));
  return worst;
}

Exit drain(const DrainOptions& options) {
  // A target such as `agent port 6443` may be typed without quotes.
  const auto target = printable(trim(join(options.target, " ")));
  return send_request(options, fmt::format("{} {}", options.undo ? "undrain" : "drain", target));
}

Exit log_level(const LogLevelOptions& options) {
  if (!options.level) return send_request(options, "log-level");
  const auto level = parse_log_level("LEVEL", *options.level);
  if (!level) return fail(Exit::bad_input, level.error());
  return send_request(options, fmt::format("log-level {}", log::kLevelNames.at(static_cast<std::size_t>(*level))));
}

}  // namespace

void declare_reload(Command& command) {
  auto& options = command.runs(reload, "No stream is cut, and a bad file changes nothing. Example:\n  towline reload");
  declare_instance_choice(command, options);
}

void declare_upgrade(Command& command) {
  auto& options = command.runs(
      upgrade,
      "Streams go on. A bad program or file, or a stream that cannot be carried, changes nothing. Not on Windows.\n"
      "Example:\n  sudo towline upgrade");
  command.flag("--force", &options.force, "Also if that cuts streams");
  declare_instance_choice(command, options);
}

void declare_close(Command& command) {
  auto& options = command.runs(close_streams, "Example:\n  towline close 17");
  command.operand("ID", &options.ids, "As streams shows it; repeats");
  declare_instance_choice(command, options);
}

void declare_drain(Command& command) {
  auto& options =
      command.runs(drain, "Open streams stay. Examples:\n  towline drain 10.0.0.5\n  towline drain 10.0.0.5 --undo");
  command.operand("TARGET", &options.target, "As status shows it, or its host alone");
  command.flag("--undo", &options.undo, "Send it new streams again");
  declare_instance_choice(command, options);
}

void declare_log_level(Command& command) {
  auto& options = command.runs(log_level, "Example:\n  towline log-level debug");
  command.optional_operand("LEVEL", &options.level, "debug, info, warning, error or off");
  declare_instance_choice(command, options);
}

}  // namespace towline::cli
