#include <fcntl.h>
#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "proxy/base/text.hpp"
#include "proxy/os/descriptor_linux.hpp"
#include "proxy/os/exec.hpp"
#include "proxy/os/process.hpp"

namespace towline::os {
namespace {

// Its value is "PID:DESCRIPTOR". The process id keeps a child from taking the state as its own.
constexpr const char* kStateVariable = "TOWLINE_HANDOVER";

bool mask_control_signals(int how) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(how, &signals, &before);
  return sigismember(&before, SIGUSR2) == 1;
}

bool set_inheritable(std::uint32_t descriptor, bool on) {
  return fcntl(static_cast<int>(descriptor), F_SETFD, on ? 0 : FD_CLOEXEC) == 0;
}

// A file in memory that takes the place of the bytes which are moved into it. Destroying it moves them back.
class StateFile {
 public:
  StateFile() = default;
  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;

  ~StateFile() {
    off_t offset = 0;
    for (const auto part : moved_) {
      // Streams must not go on with zeros in place of their bytes.
      if (std::cmp_not_equal(pread(descriptor(), part.data(), part.size(), offset), part.size())) std::abort();
      offset += static_cast<off_t>(part.size());
    }
  }

  bool move_in(std::span<const std::span<const char>> parts) {
    moved_.reserve(parts.size());
    return file_ && std::ranges::all_of(parts, [this](std::span<const char> part) {
             if (!write_all(descriptor(), {part.data(), part.size()})) return false;
             memory::discard_pages(moved_.emplace_back(const_cast<char*>(part.data()), part.size()));  // NOLINT(*-cast)
             return true;
           });
  }
  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  Descriptor file_{memfd_create("towline-handover", 0)};
  std::vector<std::span<char>> moved_;
};

}  // namespace

bool can_exec_in_place() {
  return true;
}

std::filesystem::path started_as() {
  const std::string_view path = std::bit_cast<const char*>(getauxval(AT_EXECFN));
  std::error_code ignored;
  // A program that was started through a descriptor has no path of its own there.
  if (path.starts_with("/dev/fd/") || path.starts_with("/proc/")) return own_executable();
  return std::filesystem::absolute(path, ignored);
}

std::string file_stamp(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

Problem exec_in_place(std::vector<std::string> command, std::span<const std::uint32_t> descriptors,
                      std::span<const std::span<const char>> state) {
  StateFile file;
  if (!file.move_in(state)) {
    return {.what = fmt::format("cannot save the streams' state: {}", last_error().text()),
            .fix = "Raise this process's limits on descriptors, memory and file size."};
  }
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (auto& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  auto entry = fmt::format("{}={}:{}", kStateVariable, getpid(), file.descriptor());
  const auto prefix = fmt::format("{}=", kStateVariable);
  std::vector<char*> variables{entry.data()};
  for (char* const* each = environ; *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with(prefix)) variables.push_back(*each);
  }
  variables.push_back(nullptr);
  for (const auto descriptor : descriptors) set_inheritable(descriptor, true);
  execve(words.front(), words.data(), variables.data());
  const auto error = last_error();
  for (const auto descriptor : descriptors) set_inheritable(descriptor, false);
  return {.what = fmt::format("cannot run {}: {}", command.front(), error.text()),
          .fix = error.kind() == Error::Kind::exhausted ? "Raise this process's limits on descriptors and memory."
                                                        : "Install it again."};
}

std::optional<InheritedState> take_inherited_state() {
  const auto value = environment(kStateVariable);
  const auto parts = split(value, ':');
  const auto number =
      parts.size() == 2 && parse_number(parts[0]) == process_id() ? parse_number(parts[1]) : std::nullopt;
  if (!number) return std::nullopt;
  const Descriptor file(static_cast<int>(*number));
  const auto size = static_cast<std::size_t>(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0));
  auto mapping = memory::map_inherited(file.get(), size);
  return InheritedState{.bytes = {mapping.get(), mapping ? size : 0}, .mapping = std::move(mapping)};
}

InheritedDescriptors::InheritedDescriptors(std::span<const std::uint32_t> descriptors) {
  owned_.resize(descriptors.empty() ? 0 : std::size_t{std::ranges::max(descriptors)} + 1);
  for (const auto number : descriptors) owned_[number] = true;
  // Keeps them from child processes. Streams are waiting, so that is done for a whole run of numbers at once.
  for (std::uint32_t first = 0, end = 0; first < owned_.size(); first = end + 1) {
    for (end = first; end < owned_.size() && owned_[end];) ++end;
    if (end == first || close_range(first, end - 1, CLOSE_RANGE_CLOEXEC) == 0) continue;
    for (auto number = first; number < end; ++number) set_inheritable(number, false);  // before Linux 5.11
  }
}

void InheritedDescriptors::close(std::uint32_t number) {
  const Descriptor closing(take(number));
}

BlockedSignals::BlockedSignals() : was_blocked_(mask_control_signals(SIG_BLOCK)) {}

BlockedSignals::~BlockedSignals() {
  if (!was_blocked_) unblock();
}

void BlockedSignals::unblock() {
  mask_control_signals(SIG_UNBLOCK);
}

}  // namespace towline::os
