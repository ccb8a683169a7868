#include "proxy/cli/command.hpp"
#include "proxy/cluster/distributions/table.hpp"
#include "proxy/event/work.hpp"
#include "proxy/os/log.hpp"
#include "proxy/os/process.hpp"
#include "tls/crypto.hpp"

int main(int argc, char** argv) {
  towline::tls::use_memory_reserve();
  towline::config::define_presets(towline::cluster::presets());
  const auto code = static_cast<int>(towline::cli::run_command_line(towline::os::prepare_process(argc, argv), false));
  if (!towline::log::finish() || towline::event::Work::any_abandoned()) towline::os::exit_at_once(code);
  return code;
}
