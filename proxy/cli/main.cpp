#include <cstdlib>

#include "proxy/cli/arguments.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/event/work.hpp"
#include "proxy/os/process.hpp"
#include "tls/crypto.hpp"

namespace towline::cli {

Exit run_command_line(std::vector<std::string> arguments, bool unattended) {
  auto invocation = parse_arguments(std::move(arguments));
  if (!invocation) return invocation.error();
  invocation->unattended = unattended;
  const auto options = parse_log_flags(invocation->log);
  if (!options) return fail(Exit::bad_input, options.error());
  if (const auto started = log::start(*options); !started) return fail(Exit::failure, started.error());
  return invocation->command(*invocation);
}

}  // namespace towline::cli

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws while flags are declared only if they clash
int main(int argc, char** argv) {
  towline::tls::use_memory_reserve();
  const auto code = static_cast<int>(towline::cli::run_command_line(towline::os::prepare_process(argc, argv), false));
  if (!towline::log::finish() || towline::event::Work::any_abandoned()) std::_Exit(code);
  return code;
}
