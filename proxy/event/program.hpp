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
  std::optional<Duration> killed_after;  // set if it was killed at this time limit; exit_code is then -1
};

// Runs a program to its end, without a shell or a window. It blocks, so on a loop it belongs in a Work. The program
// gets a stdin that stays open and empty, and is killed after `limit`; on Windows it also dies with this process.
// Output past 1 MiB is dropped. `variables` are added to its environment. The error says why it did not start.
std::expected<ProcessResult, std::string> run_program(const std::vector<std::string>& arguments,
                                                      std::optional<Duration> limit, const Variables& variables = {});

// The program's stdout and stderr for an error message: decoded, on one line and truncated.
std::string error_summary(const ProcessResult& finished);

// A program that shares this process's terminal. Destroying this while it runs asks it to end.
class ChildProcess {
 public:
  // `on_exit` gets the exit code, or 128 plus the number of the signal that killed the program.
  static std::expected<std::unique_ptr<ChildProcess>, std::string> start(Loop& loop, std::vector<std::string> arguments,
                                                                         std::function<void(int)> on_exit);
  virtual ~ChildProcess() = default;

  // Sends the program a signal. On Windows, any signal kills it.
  virtual void signal(int number) = 0;
  // Passes Ctrl-C on to a program that does not get it from the terminal, which is only wsl.exe.
  virtual void share_interrupt() = 0;
};

// Quotes and joins `arguments` as a user would type them in this platform's shell.
std::string shell_line(const std::vector<std::string>& arguments);

// The full path of a system program. The current directory is never searched. On Windows, the extension may be left
// out.
std::optional<std::string> find_program(const std::string& name);

// The command line that is actually spawned. On Windows, a batch file is wrapped in cmd.exe.
struct Launch {
  std::vector<std::string> arguments;
  bool quoted = false;  // the arguments are already quoted, so libuv must join them verbatim
};

std::expected<Launch, std::string> prepare_launch(std::vector<std::string> arguments);

}  // namespace towline::event
