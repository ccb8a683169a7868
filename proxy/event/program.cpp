#include "proxy/event/program.hpp"

#include <fmt/core.h>

#include <array>
#include <csignal>
#include <mutex>
#include <span>

#include "proxy/base/encoding.hpp"
#include "proxy/base/error.hpp"
#include "proxy/base/text.hpp"
#include "proxy/event/handle.hpp"
#include "proxy/event/shared_console.hpp"
#include "proxy/event/timer.hpp"

namespace towline::event {
namespace {

constexpr std::size_t kMaxOutput = std::size_t{1024} * 1024;
constexpr std::size_t kMaxSummaryBytes = 400;
// A grandchild can keep the pipes open after the program has ended.
constexpr std::chrono::milliseconds kWaitForOutput{500};

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(Variables variables) {
  uv_env_item_t* items = nullptr;
  int count = 0;
  uv_os_environ(&items, &count);
  for (const auto& item : std::span(items, static_cast<std::size_t>(count))) variables.emplace(item.name, item.value);
  uv_os_free_environ(items, count);
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

int spawn_process(Loop& loop, Handle<uv_process_t>& process, void* owner, uv_process_options_t options,
                  Launch& launch) {
  auto argv = pointers_to(launch.arguments);
  if (launch.quoted) options.flags |= UV_PROCESS_WINDOWS_VERBATIM_ARGUMENTS;
  options.file = argv.front();
  options.args = argv.data();
  // Spawns are serialised: on Windows, a child started at the same time would inherit this one's pipes.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  process.reset(new uv_process_t{});  // it needs closing even if the spawn fails
  process->data = owner;
  return uv_spawn(loop.uv(), process.get(), &options);
}

std::unexpected<std::string> not_started(int status) {
  return std::unexpected(fmt::format("it cannot be started: {}", Error::from_uv(status).text()));
}

std::int64_t exit_code_of(std::int64_t code, int signal) {
  return signal == 0 ? code : 128 + signal;
}

class TerminalChild final : public ChildProcess {
 public:
  explicit TerminalChild(std::function<void(int)> on_exit) : on_exit_(std::move(on_exit)) {}
  ~TerminalChild() override { signal(SIGTERM); }

  int spawn(Loop& loop, Launch& launch) {
    std::array<uv_stdio_container_t, 3> stdio{};
    for (std::size_t i = 0; i < stdio.size(); ++i) {
      stdio[i].flags = UV_INHERIT_FD;
      stdio[i].data.fd = static_cast<int>(i);
    }
    uv_process_options_t options{};
    options.exit_cb = [](uv_process_t* process, std::int64_t code, int number) {
      auto* self = static_cast<TerminalChild*>(process->data);
      if (self == nullptr) return;
      self->running_ = false;
      self->console_.reset();
      self->on_exit_(static_cast<int>(exit_code_of(code, number)));
    };
    options.stdio_count = stdio.size();
    options.stdio = stdio.data();
    console_ = SharedConsole::open(loop, launch.arguments.front());
    const int status = spawn_process(loop, process_, this, options, launch);
    if (console_) console_->on_spawned();
    running_ = status == 0;
    return status;
  }

  void signal(int number) override {
    if (running_) uv_process_kill(process_.get(), number);
  }

  void share_interrupt() override {
    if (console_ && !console_->pass_interrupt()) signal(SIGTERM);
  }

 private:
  std::function<void(int)> on_exit_;
  std::unique_ptr<SharedConsole> console_;
  Handle<uv_process_t> process_;
  bool running_ = false;
};

class Run {
 public:
  explicit Run(Loop& loop) : loop_(loop), timer_(loop, [this] { on_timer(); }) {}

  std::expected<ProcessResult, std::string> perform(Launch launch, std::optional<Duration> limit,
                                                    const Variables& variables) {
    if (const int status = spawn(launch, variables); status != 0) return not_started(status);
    for (auto* pipe : {pipes_[1].get(), pipes_[2].get()}) uv_read_start(as_stream(pipe), lend_buffer, on_read);
    uv_update_time(loop_.uv());
    if (limit) timer_.start(*limit);
    loop_.run();
    if (killed_) {
      result_.killed_after = limit;
      result_.exit_code = -1;
    }
    return std::move(result_);
  }

 private:
  int spawn(Launch& launch, const Variables& variables) {
    int status = 0;
    std::array<uv_stdio_container_t, 3> stdio{};
    for (std::size_t i = 0; i < stdio.size(); ++i) {
      pipes_[i] =
          make_handle<uv_pipe_t>(this, status, [&](uv_pipe_t* pipe) { return uv_pipe_init(loop_.uv(), pipe, 0); });
      if (status != 0) return status;
      // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): they are bit flags
      stdio[i].flags = static_cast<uv_stdio_flags>(UV_CREATE_PIPE | (i == 0 ? UV_READABLE_PIPE : UV_WRITABLE_PIPE));
      stdio[i].data.stream = as_stream(pipes_[i].get());
    }
    uv_process_options_t options{};
    options.exit_cb = on_exit;
    options.flags = UV_PROCESS_WINDOWS_HIDE;
    options.stdio_count = stdio.size();
    options.stdio = stdio.data();
    auto environment = environment_with(variables);
    auto entries = pointers_to(environment);
    if (!variables.empty()) options.env = entries.data();
    return spawn_process(loop_, process_, this, options, launch);
  }

  static void lend_buffer(uv_handle_t* handle, std::size_t /*suggested*/, uv_buf_t* buffer) {
    auto& storage = static_cast<Run*>(handle->data)->buffer_;
    *buffer = uv_buf_init(storage.data(), static_cast<unsigned>(storage.size()));
  }

  static void on_read(uv_stream_t* stream, ssize_t count, const uv_buf_t* buffer) {
    auto* self = static_cast<Run*>(stream->data);
    if (self == nullptr) return;
    auto& text = stream == as_stream(self->pipes_[1].get()) ? self->result_.out : self->result_.err;
    if (count > 0 && text.size() < kMaxOutput) text.append(buffer->base, static_cast<std::size_t>(count));
    if (count < 0 && --self->open_outputs_ == 0 && self->exited_) self->loop_.stop();
  }

  static void on_exit(uv_process_t* process, std::int64_t code, int signal) {
    auto* self = static_cast<Run*>(process->data);
    if (self == nullptr) return;
    self->exited_ = true;
    self->result_.exit_code = exit_code_of(code, signal);
    self->timer_.start(self->open_outputs_ == 0 ? Duration{0} : kWaitForOutput);
  }

  void on_timer() {
    if (exited_ || std::exchange(killed_, true)) {
      loop_.stop();
      return;
    }
    uv_process_kill(process_.get(), SIGKILL);
    timer_.start(kWaitForOutput);
  }

  Loop& loop_;
  Timer timer_;
  std::array<Handle<uv_pipe_t>, 3> pipes_;
  Handle<uv_process_t> process_;
  std::array<char, 4096> buffer_{};
  ProcessResult result_;
  int open_outputs_ = 2;
  bool exited_ = false;
  bool killed_ = false;
};

}  // namespace

std::expected<ProcessResult, std::string> run_program(const std::vector<std::string>& arguments,
                                                      std::optional<Duration> limit, const Variables& variables) {
  const auto loop = Loop::create();
  if (!loop) return std::unexpected(loop.error().what);
  auto launch = prepare_launch(arguments);
  if (!launch) return std::unexpected(launch.error());
  return Run(**loop).perform(std::move(*launch), limit, variables);
}

std::expected<std::unique_ptr<ChildProcess>, std::string> ChildProcess::start(Loop& loop,
                                                                              std::vector<std::string> arguments,
                                                                              std::function<void(int)> on_exit) {
  auto launch = prepare_launch(std::move(arguments));
  if (!launch) return std::unexpected(launch.error());
  auto child = std::make_unique<TerminalChild>(std::move(on_exit));
  if (const int status = child->spawn(loop, *launch); status != 0) return not_started(status);
  return child;
}

std::string error_summary(const ProcessResult& finished) {
  const auto text = decode_text(finished.out) + "\n" + decode_text(finished.err);
  std::vector<std::string> lines;
  for (const auto line : split(text, '\n')) {
    if (!line.empty()) lines.emplace_back(line);
  }
  if (finished.killed_after) {
    lines.insert(lines.begin(), fmt::format("it did not finish in {}.", duration_text(*finished.killed_after)));
  }
  if (lines.empty()) return fmt::format("exit code {}", finished.exit_code);
  return printable(join(lines, " ").substr(0, kMaxSummaryBytes));
}

}  // namespace towline::event
