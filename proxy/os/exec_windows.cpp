// Windows cannot replace a process's program, so nothing is ever inherited.
#include "proxy/os/exec.hpp"
#include "proxy/os/process.hpp"

namespace towline::os {

bool can_exec_in_place() {
  return false;
}

std::filesystem::path started_as() {
  return own_executable();
}

std::string file_stamp(const std::filesystem::path& /*path*/) {
  return "";
}

Problem exec_in_place(std::vector<std::string> /*command*/, std::span<const std::uint32_t> /*descriptors*/,
                      std::span<const std::span<const char>> /*state*/) {
  return {.what = "Windows cannot replace a running program", .fix = "Restart towline."};
}

std::optional<InheritedState> take_inherited_state() {
  return std::nullopt;
}

InheritedDescriptors::InheritedDescriptors(std::span<const std::uint32_t> /*descriptors*/) {}

void InheritedDescriptors::close(std::uint32_t number) {
  take(number);
}

BlockedSignals::BlockedSignals() = default;
BlockedSignals::~BlockedSignals() = default;
void BlockedSignals::unblock() {}

}  // namespace towline::os
