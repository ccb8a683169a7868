#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proxy/base/memory.hpp"
#include "proxy/base/problem.hpp"

// Replacing this process's program, while its id and chosen descriptors stay. Only Linux can.
namespace towline::os {

bool can_exec_in_place();
// The absolute path by which this program was started, with its links not resolved.
std::filesystem::path started_as();
// A value that changes when the file is replaced or written to. Empty if there is no such file.
std::string file_stamp(const std::filesystem::path& path);

// Becomes `command`, which inherits `descriptors` and gets the parts of `state` in one piece from
// take_inherited_state(). Each part gives up its memory as soon as it is written, so the state never exists twice. It
// returns only on failure, and then the parts are back and nothing has changed.
Problem exec_in_place(std::vector<std::string> command, std::span<const std::uint32_t> descriptors,
                      std::span<const std::span<const char>> state);

struct InheritedState {
  std::string_view bytes;
  memory::Block mapping;  // owns the bytes
};

// The state from exec_in_place(), if that started this program. It is empty if it cannot be read. Call it once.
std::optional<InheritedState> take_inherited_state();

// Owns the descriptors from exec_in_place(), and closes those that nobody takes.
class InheritedDescriptors {
 public:
  explicit InheritedDescriptors(std::span<const std::uint32_t> descriptors);
  InheritedDescriptors(const InheritedDescriptors&) = delete;
  InheritedDescriptors& operator=(const InheritedDescriptors&) = delete;
  ~InheritedDescriptors() {
    for (std::uint32_t number = 0; number < owned_.size(); ++number) close(number);
  }

  // Passes ownership to the caller. Returns -1 if this does not own that descriptor.
  int take(std::uint32_t number) {
    if (number >= owned_.size() || !owned_[number]) return -1;
    owned_[number] = false;
    return static_cast<int>(number);
  }
  void close(std::uint32_t number);

 private:
  std::vector<bool> owned_;
};

// While it lives, the calling thread gets none of the signals that control towline, and neither do the threads that it
// starts. A signal that comes meanwhile waits, even through exec_in_place().
class BlockedSignals {
 public:
  BlockedSignals();
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals();  // NOLINT(performance-trivially-destructible): only on Windows

  // For a program that inherited the block, once its handlers are in place.
  static void unblock();

 private:
  [[maybe_unused]] bool was_blocked_ = false;
};

}  // namespace towline::os
