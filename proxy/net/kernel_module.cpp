#include "proxy/net/kernel_module.hpp"

#include <filesystem>

#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/event/program.hpp"

namespace towline::net {

bool can_see_kernel_modules() {
  std::error_code ignored;
  return std::filesystem::exists("/sys/module", ignored);
}

bool has_kernel_module(const std::string& name) {
  if (std::error_code ignored; std::filesystem::exists("/sys/module/" + name, ignored)) return true;
  const auto loader = read_text_file("/proc/sys/kernel/modprobe");
  if (!loader) return false;
  const auto finished = event::run_program({std::string(trim(*loader)), "--dry-run", name}, std::chrono::seconds(2));
  return finished && finished->exit_code == 0;
}

}  // namespace towline::net
