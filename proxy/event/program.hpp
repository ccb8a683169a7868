#pragma once

#include <cstdint>
#include <expected>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proxy/event/loop.hpp"

namespace towline::event {

using Variables = std::map<std::string, std::string>;

struct ProcessResult {
  std::int64_t exit_code = 0;
  std::string out;
  std::string err;
  std::optional<Duration> killed_after;  // then the exit code is not 0
};

// Runs a program to its end, without a shell or a window. It blocks, so on a loop it belongs in a Work. The program
// gets a stdin that stays open and empty, and is killed after `limit`; on Windows it also dies with this process.
// Output past 1 MiB is dropped. `variables` are added to its environment. The error says why it did not start.
std::expected<ProcessResult, std::string> run_program(const std::vector<std::string>& arguments,
                                                      std::optional<Duration> limit, const Variables& variables = {});

// What the program said, decoded, on one line and cut short.
std::string error_summary(const ProcessResult& finished);

// A program that shares this process's terminal. Destroying this while it runs asks it to end.
class ChildProcess {
 public:
  // `on_exit` gets its exit code, or 128 and the signal's number.
  static std::expected<std::unique_ptr<ChildProcess>, std::string> start(Loop& loop, std::vector<std::string> arguments,
                                                                         std::function<void(int)> on_exit);
  virtual ~ChildProcess() = default;

  // On Windows, any signal kills it.
  virtual void signal(int number) = 0;
  // Ctrl-C has been pressed. Most programs have had it from the terminal too; this sees to the rest.
  virtual void share_interrupt() = 0;
};

// As the user of this platform would type it.
std::string shell_line(const std::vector<std::string>& arguments);

// The full path of a system program. The current directory is never searched. On Windows, the extension may be left
// out.
std::optional<std::string> find_program(const std::string& name);

// For the above: what to give the system, in order to run `arguments`.
struct Launch {
  std::vector<std::string> arguments;
  bool quoted = false;  // they are to be joined as they are
};

std::expected<Launch, std::string> prepare_launch(std::vector<std::string> arguments);

}  // namespace towline::event
