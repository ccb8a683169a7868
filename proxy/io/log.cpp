#include "proxy/io/log.hpp"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/rotating_file_sink.h>

#include <array>
#include <future>
#include <nlohmann/json.hpp>

#include "config/encoding.hpp"
#include "config/text.hpp"
#include "proxy/io/process.hpp"

namespace towline::log {
namespace {

constexpr std::size_t kQueuedLines = 4096;
constexpr std::size_t kFileSize = std::size_t{10} * 1024 * 1024;
constexpr std::size_t kOldFiles = 3;
constexpr std::chrono::seconds kLastWait{1};

// spdlog's own stderr sinks hold a stdio lock while they block, and cannot write UTF-8 to a Windows console.
class StderrSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit StderrSink(bool colour) : colour_(colour) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    std::string line(buffer.data(), buffer.size());
    if (colour_) {
      static constexpr std::array<std::string_view, 5> kColours{"", "\x1b[2m", "\x1b[32m", "\x1b[33m", "\x1b[31m"};
      line.insert(message.color_range_end, "\x1b[0m");
      line.insert(message.color_range_start, kColours.at(static_cast<std::size_t>(message.level)));
    }
    io::write_output(io::Output::err, line);
  }

  void flush_() override {}

  bool colour_;
};

// The far end of the queue. It says how many lines were lost on the way.
class Writer final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  Writer(spdlog::sink_ptr output, bool json) : output_(std::move(output)), json_(json) {
    output_->set_formatter(std::make_unique<spdlog::pattern_formatter>(
        json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})" : "%Y-%m-%d %H:%M:%S.%e %^%-7l%$ %v",
        json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local, "\n"));
  }

  void count_losses_of(spdlog::details::thread_pool& queue) { queue_ = &queue; }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (const auto lost = queue_->overrun_counter() - reported_; lost > 0) {
      reported_ += lost;
      auto notice = message;
      notice.level = spdlog::level::warn;
      emit(notice, fmt::format("dropped {} log lines, because the log is read too slowly", lost));
    }
    emit(message, {message.payload.data(), message.payload.size()});
  }

  void emit(spdlog::details::log_msg message, std::string_view text) {
    auto line = config::printable(text);
    if (json_) line = nlohmann::json(line).dump();
    message.payload = line;
    output_->log(message);
    output_->flush();
  }

  void flush_() override {}

  spdlog::sink_ptr output_;
  bool json_;
  spdlog::details::thread_pool* queue_ = nullptr;
  std::size_t reported_ = 0;
};

struct State {
  Level level = Level::off;
  std::shared_ptr<spdlog::details::thread_pool> queue;
  std::shared_ptr<spdlog::async_logger> logger;
};

State& state() {
  static State instance;
  return instance;
}

spdlog::sink_ptr open_output(const Options& options) {
  if (options.file.empty()) return std::make_shared<StderrSink>(!options.json && io::shows_colour(io::Output::err));
  const auto path = config::to_path(options.file);
  spdlog::file_event_handlers events;
  events.after_open = [](const spdlog::filename_t& /*name*/, std::FILE* file) { io::keep_from_children(file); };
  std::error_code ignored;
  // Rotation renames the file, which must never happen to /dev/stdout and the like.
  if (const auto status = std::filesystem::symlink_status(path, ignored); exists(status) && !is_regular_file(status)) {
    return std::make_shared<spdlog::sinks::basic_file_sink_st>(path.native(), false, events);
  }
  return std::make_shared<spdlog::sinks::rotating_file_sink_st>(path.native(), kFileSize, kOldFiles, false, events);
}

}  // namespace

Result<void> start(const Options& options) {
  auto& self = state();
  try {
    auto writer = std::make_shared<Writer>(open_output(options), options.json);
    self.queue = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
    writer->count_losses_of(*self.queue);
    self.logger = std::make_shared<spdlog::async_logger>("", std::move(writer), self.queue,
                                                         spdlog::async_overflow_policy::overrun_oldest);
  } catch (const spdlog::spdlog_ex& error) {
    return problem(fmt::format("cannot open the log: {}", error.what()),
                   "Give --log-file a path that this user can write.");
  } catch (const std::system_error& error) {
    return problem(fmt::format("cannot start the log's thread: {}", error.what()), "Raise the limit on processes.");
  }
  self.logger->set_level(spdlog::level::trace);
  self.logger->set_error_handler([](const std::string& /*full_disk*/) {});
  self.level = options.level;
  return {};
}

bool finish() {
  auto& self = state();
  self.level = Level::off;
  if (!self.queue) return true;
  // The pool's destructor writes what is queued, however long that takes.
  auto drain = std::make_shared<std::packaged_task<void()>>([&self] { self.queue.reset(); });
  auto drained = drain->get_future();
  try {
    std::thread thread([drain] { (*drain)(); });
    const bool done = drained.wait_for(kLastWait) == std::future_status::ready;
    done ? thread.join() : thread.detach();  // see Job
    return done;
  } catch (const std::system_error&) {
    return false;
  }
}

bool enabled(Level level) {
  return level >= state().level;
}

void write(Level level, std::string_view message) {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                      spdlog::level::err};
  if (enabled(level)) state().logger->log(kLevels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(message));
}

}  // namespace towline::log
