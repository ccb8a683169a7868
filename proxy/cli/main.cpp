#include <cstdlib>

#include "proxy/cli/arguments.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/io/process.hpp"

namespace towline::cli {
namespace {

Exit run(std::vector<std::string> arguments) {
  const auto invocation = parse_arguments(std::move(arguments));
  if (!invocation) return invocation.error();
  const auto options = parse_log_flags(invocation->log);
  if (!options) return fail(Exit::bad_input, options.error());
  if (const auto started = log::start(*options); !started) return fail(Exit::failure, started.error());
  return invocation->command(*invocation);
}

}  // namespace
}  // namespace towline::cli

int main(int argc, char** argv) {
  const auto code = static_cast<int>(towline::cli::run(towline::io::prepare_process(argc, argv)));
  if (!towline::log::finish()) std::_Exit(code);
  return code;
}
