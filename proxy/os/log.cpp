#include "proxy/os/log.hpp"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/rotating_file_sink.h>

#include <future>
#include <nlohmann/json.hpp>

#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/os/exec.hpp"
#include "proxy/os/guarded_path.hpp"
#include "proxy/os/process.hpp"

namespace towline::log {
namespace {

constexpr std::size_t kQueuedLines = 4096;
constexpr std::size_t kFileSize = std::size_t{10} * 1024 * 1024;
constexpr std::size_t kOldFiles = 3;
constexpr std::chrono::seconds kLastWait{1};
constexpr std::chrono::milliseconds kFlushWait{20};
constexpr std::chrono::microseconds kFlushPoll{100};

// Replaces spdlog's stderr sinks, which hold a stdio lock while they block and cannot write UTF-8 to a Windows console.
class StderrSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit StderrSink(bool colour) : colour_(colour) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    // sd-daemon(3): the journal takes a line's priority from a prefix.
    static constexpr std::array<std::string_view, 5> kPriorities{"", "<7>", "<6>", "<4>", "<3>"};
    static constexpr std::array<std::string_view, 5> kColours{"", "\x1b[2m", "\x1b[32m", "\x1b[33m", "\x1b[31m"};
    const auto level = static_cast<std::size_t>(message.level);
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    std::string line(buffer.data(), buffer.size());
    if (colour_) {
      line.insert(message.color_range_end, "\x1b[0m");
      line.insert(message.color_range_start, kColours.at(level));
    }
    if (journal_) line.insert(0, kPriorities.at(level));
    if (!os::write_output(os::Output::err, line)) spdlog::throw_spdlog_ex("cannot write to stderr", errno);
  }

  void flush_() override {}

  bool colour_;
  bool journal_ = os::stderr_is_journal();
};

std::unique_ptr<spdlog::formatter> make_formatter(const Options& options) {
  if (options.json) {
    return std::make_unique<spdlog::pattern_formatter>(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})",
                                                       spdlog::pattern_time_type::utc, "\n");
  }
  // The journal records the time and the level by itself.
  const bool journal = options.file.empty() && os::stderr_is_journal();
  return std::make_unique<spdlog::pattern_formatter>(journal ? "%v" : "%Y-%m-%d %H:%M:%S.%e %^%-7l%$ %v",
                                                     spdlog::pattern_time_type::local, "\n");
}

// The sink that the log thread writes queued lines to. It writes each line whole or not at all, and logs how many lines
// were lost.
class Writer final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  Writer(Options options, spdlog::details::thread_pool& queue) : options_(std::move(options)), queue_(queue) { open(); }

  [[nodiscard]] std::uint64_t flushes() const { return flushes_; }

 private:
  void open() {
    output_ = options_.file.empty() ? open_stderr() : open_file();
    output_->set_formatter(make_formatter(options_));
  }

  spdlog::sink_ptr open_stderr() {
    file_ = stderr;
    return std::make_shared<StderrSink>(!options_.json && os::shows_colour(os::Output::err));
  }

  spdlog::sink_ptr open_file() {
    const auto path = to_path(options_.file);
    spdlog::file_event_handlers events;
    events.before_open = [path](const spdlog::filename_t& /*name*/) {
      if (const auto checked = os::check_links(path); !checked) spdlog::throw_spdlog_ex(checked.error().what);
    };
    events.after_open = [this](const spdlog::filename_t& /*name*/, std::FILE* file) {
      os::keep_from_children(file);
      std::setvbuf(file, nullptr, _IONBF, 0);  // unbuffered: a buffer would keep the rest of a failed line
      file_ = file;
      size_before_line_ = os::regular_file_size(file);
    };
    events.after_close = [this](const spdlog::filename_t& /*name*/) { file_ = nullptr; };
    std::error_code ignored;
    // Rotation renames the file, which must never happen to /dev/stdout and the like.
    if (const auto status = std::filesystem::symlink_status(path, ignored); exists(status) && !is_regular_file(status))
      return std::make_shared<spdlog::sinks::basic_file_sink_st>(path.native(), false, events);
    return std::make_shared<spdlog::sinks::rotating_file_sink_st>(path.native(), kFileSize, kOldFiles, false, events);
  }

  void sink_it_(const spdlog::details::log_msg& message) override {
    auto notice = message;
    notice.level = spdlog::level::warn;
    if (const auto dropped = queue_.overrun_counter() - reported_;
        dropped > 0 && emit(notice, fmt::format("dropped {} log lines, because the log is read too slowly", dropped)))
      reported_ += dropped;
    if (unwritten_ > 0 && emit(notice, fmt::format("lost {} log lines: {}", unwritten_, failure_))) unwritten_ = 0;
    if (unwritten_ == 0 && emit(message, {message.payload.data(), message.payload.size()})) return;
    if (++unwritten_ == 1 && !options_.file.empty())
      os::write_output(os::Output::err, fmt::format("warning: log lines are being lost: {}\n", failure_));
  }

  bool emit(spdlog::details::log_msg message, std::string_view text) {
    auto line = printable(text);
    if (options_.json) line = nlohmann::json(line).dump();
    message.payload = line;
    try {
      if (file_ == nullptr) open();  // a failed rotation left the file closed
      size_before_line_ = os::regular_file_size(file_);
      output_->log(message);
      return true;
    } catch (const spdlog::spdlog_ex& error) {
      failure_ = printable(error.what());
    }
    if (file_ != nullptr && size_before_line_) os::truncate_file(file_, *size_before_line_);
    return false;
  }

  void flush_() override { ++flushes_; }

  Options options_;
  std::FILE* file_ = nullptr;  // the file that output_ writes to
  std::optional<std::uint64_t> size_before_line_;
  spdlog::sink_ptr output_;
  spdlog::details::thread_pool& queue_;
  std::size_t reported_ = 0;  // how many of the lines that the queue dropped have been reported
  std::size_t unwritten_ = 0;
  std::string failure_;
  std::atomic<std::uint64_t> flushes_ = 0;
};

struct State {
  std::atomic<Level> level = Level::off;
  std::shared_ptr<spdlog::details::thread_pool> queue;
  std::shared_ptr<Writer> writer;
  std::shared_ptr<spdlog::async_logger> logger;
};

constinit State the_log;

}  // namespace

Result<void> start(const Options& options) {
  try {
    const os::BlockedSignals for_the_main_thread;
    the_log.queue = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
    the_log.writer = std::make_shared<Writer>(options, *the_log.queue);
    the_log.logger = std::make_shared<spdlog::async_logger>("", the_log.writer, the_log.queue,
                                                            spdlog::async_overflow_policy::overrun_oldest);
  } catch (const spdlog::spdlog_ex& error) {
    return problem(fmt::format("cannot open the log: {}", error.what()),
                   "Give --log-file a path that this user can write.");
  } catch (const std::system_error& error) {
    return problem(fmt::format("cannot start the log's thread: {}", error.what()), "Raise the limit on processes.");
  }
  the_log.logger->set_level(spdlog::level::trace);
  the_log.level = options.level;
  return {};
}

bool finish() {
  the_log.level = Level::off;
  if (!the_log.queue) return true;
  // The pool's destructor writes all queued lines, however long that takes, so run it on a thread and limit the wait.
  std::packaged_task<void()> write_rest([] { the_log.queue.reset(); });
  const auto written = write_rest.get_future();
  try {
    std::thread thread(std::move(write_rest));
    const bool done = written.wait_for(kLastWait) == std::future_status::ready;
    done ? thread.join() : thread.detach();  // detach only a stuck thread, as Work does
    return done;
  } catch (const std::system_error&) {
    return false;
  }
}

void flush() {
  if (the_log.writer == nullptr) return;
  const auto before = the_log.writer->flushes();
  const auto deadline = std::chrono::steady_clock::now() + kFlushWait;
  the_log.logger->flush();
  while (the_log.writer->flushes() == before && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kFlushPoll);
}

Level level() {
  return the_log.level;
}

void set_level(Level level) {
  the_log.level = level;
}

bool enabled(Level level) {
  return level >= the_log.level;
}

void write(Level level, std::string_view message) {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                      spdlog::level::err};
  if (enabled(level)) the_log.logger->log(kLevels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(message));
}

}  // namespace towline::log
