#include "proxy/cli/command.hpp"

#include "proxy/cli/arguments.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {

Exit run_command_line(std::vector<std::string> arguments, bool unattended) {
  auto invocation = parse_arguments(std::move(arguments));
  if (!invocation) return invocation.error();
  invocation->unattended = unattended;
  // It has to introduce itself before anything can fail, and starts a log of its own.
  if (invocation->command == check_handover) return check_handover(*invocation);
  const auto options = parse_log_flags(invocation->log);
  if (!options) return fail(Exit::bad_input, options.error());
  if (const auto started = log::start(*options); !started) return fail(Exit::failure, started.error());
  return invocation->command(*invocation);
}

}  // namespace towline::cli
